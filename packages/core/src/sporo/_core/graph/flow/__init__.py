"""Branches and loops as primitives that hold graphs."""
