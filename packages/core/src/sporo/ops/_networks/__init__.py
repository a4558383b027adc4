"""What neural networks are made of: activations, convolutions, pooling, normalization, attention and losses."""
