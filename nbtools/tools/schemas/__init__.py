"""JSON schemas: checking and mending a call's arguments, and the simpler form that is sent."""
