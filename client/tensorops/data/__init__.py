"""Tensors, strings and dtypes, as every other part holds them."""
