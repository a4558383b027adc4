"""The table of every op: the calls that the op tests make, on larger inputs, beside PyTorch's. See ../README.md."""
