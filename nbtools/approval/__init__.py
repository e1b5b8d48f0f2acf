"""Whether a call may run: the gate, and each source of a decision."""
