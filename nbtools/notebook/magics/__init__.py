"""The magics, and how IPython loads them."""
