"""Tensor with its methods, Parameter, and how they are printed and shared."""
