"""The widgets that wait for a person."""
