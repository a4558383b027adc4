"""Language models that write and read tokens, beside llama.cpp and PyTorch."""
