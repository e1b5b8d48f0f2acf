"""Functions as tools: their schemas, their calls and their results."""
