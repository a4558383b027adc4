"""Switches for TF32 on tensor cores."""

from sporo._context.runtime import conv_allow_tf32, matmul_allow_tf32

__all__ = ["conv_allow_tf32", "matmul_allow_tf32"]
