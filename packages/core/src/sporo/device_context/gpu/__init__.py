"""Whether there are GPUs, and how precisely they compute."""

from sporo._context.runtime import gpu_count as device_count
from sporo._context.runtime import has_gpu as is_available
from sporo.device_context.gpu import op_precision
from sporo.device_context.gpu.op_precision import conv_allow_tf32, matmul_allow_tf32

__all__ = ["conv_allow_tf32", "device_count", "is_available", "matmul_allow_tf32", "op_precision"]
