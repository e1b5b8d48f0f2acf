"""All that depends on how ipykernel works inside."""
