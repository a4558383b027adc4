"""Sparse tensors, and the functions and operators that take them."""
