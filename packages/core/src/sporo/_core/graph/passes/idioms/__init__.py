"""Formulas that models spell out and that have a kernel of their own. `recognition` lists them."""
