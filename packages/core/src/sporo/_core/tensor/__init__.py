"""What a tensor is made of: a dtype, a Spec, an immutable Value and the mutable Box around it."""
