"""Models: where requests go, in which format, and the one that runs in this process."""
