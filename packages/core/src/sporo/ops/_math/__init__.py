"""Arithmetic, special functions, reductions, statistics, products, linear algebra and Fourier transforms."""
