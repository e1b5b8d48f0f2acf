"""The notebook's kinds of `UI`, and the choice among them."""
