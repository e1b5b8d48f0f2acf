"""The only part of nbtools that knows IPython, its kernel and widgets."""
