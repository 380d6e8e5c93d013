"""The public functions on arrays: their signatures and docstrings, over the ops."""
