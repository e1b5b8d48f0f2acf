"""Turns any value into the text, pictures and PDFs that a model gets. Start with `render`."""
