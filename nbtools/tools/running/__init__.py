"""Runs a call, here or on a worker, and keeps what it prints, displays and plots."""
