"""Making tensors, and reshaping, joining, indexing, searching and sorting them."""
