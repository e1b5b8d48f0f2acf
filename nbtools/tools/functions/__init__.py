"""Reads a Python function: its parameters, its docstring and its source, also after a reload."""
