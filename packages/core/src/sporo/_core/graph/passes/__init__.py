"""Passes, one to a file. Each is a function from a Graph to a new Graph; `pipeline` gives their order."""
