"""MindSpore's operator classes. Each is a thin wrapper of a function of `ops`."""
