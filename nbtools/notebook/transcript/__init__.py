"""A run as a notebook shows and saves it."""
