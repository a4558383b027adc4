"""The methods of Tensor, as one mixin for each topic.

Where a method has the signature of its function in `ops`, it is that function. The rest have two forms, NumPy's
(`axis`, `keepdims`) and PyTorch's (`dim`, `keepdim`), or other names for their arguments, and call that function.
"""
