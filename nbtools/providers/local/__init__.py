"""A real model in this process: getting its weights, and serving them on loopback with llama.cpp."""
