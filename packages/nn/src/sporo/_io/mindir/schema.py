"""The numbers that MindIR gives to fields and types."""

import enum

from sporo._core.extension import dtypes
from sporo._io.onnx.types import CODES, DTYPES

FORMAT_VERSION = 1  # of what sporo adds: its own operators, and the entries of `user_info`
VERSION_KEY, FROZEN_KEY = "sporo.format_version", "sporo.frozen"
REFERENCE = "REF::"

# A tensor's type has ONNX's number. An operator's setting has MindSpore's type id.
TENSOR_CODES, TENSOR_DTYPES = CODES, DTYPES | {17: dtypes.float64}
TYPE_IDS = {
    dtypes.bool_: 30, dtypes.int8: 32, dtypes.int16: 33, dtypes.int32: 34, dtypes.int64: 35, dtypes.uint8: 37,
    dtypes.uint16: 38, dtypes.uint32: 39, dtypes.uint64: 40, dtypes.float16: 42, dtypes.float32: 43,
    dtypes.float64: 44, dtypes.bfloat16: 45, dtypes.complex64: 51, dtypes.complex128: 52,
}  # fmt: skip


class ModelField(enum.IntEnum):
    IR_VERSION, PRODUCER, MODEL_VERSION, GRAPH, FUNCTIONS = 1, 2, 5, 7, 8
    LITTLE_ENDIAN, PRIMITIVES, MIND_IR_VERSION, USER_INFO = 10, 12, 13, 14


class GraphField(enum.IntEnum):
    NODE, NAME, PARAMETER, INPUT, OUTPUT = 1, 2, 3, 5, 6


class NodeField(enum.IntEnum):
    INPUT, OUTPUT, NAME, OP_TYPE, ATTRIBUTE, DOMAIN = 1, 2, 3, 4, 5, 7


class PrimitiveField(enum.IntEnum):
    NAME, OP_TYPE, ATTRIBUTE, KIND = 1, 2, 3, 5


class InfoField(enum.IntEnum):
    NAME, TENSOR, DENOTATION = 1, 2, 4


class TensorField(enum.IntEnum):
    DIMS, DATA_TYPE, NAME, RAW_DATA, EXTERNAL_DATA, REF_KEY, COMPRESSION = 1, 2, 7, 9, 12, 13, 16


class AttributeField(enum.IntEnum):
    NAME, FLOAT, INT, DOUBLE, STRING, TENSOR, FLOATS, DOUBLES, INTS, STRINGS, TENSORS = (
        1,
        2,
        3,
        4,
        5,
        6,
        8,
        9,
        10,
        11,
        12,
    )
    TYPE, VALUES = 16, 17


class Kind(enum.IntEnum):
    """Of an attribute. The numbers in between are those of integer types."""

    FLOAT, INT64, STRING, BOOL, DOUBLE, TENSOR, TENSORS, TUPLE, LIST, DICT = 1, 7, 8, 9, 11, 17, 19, 20, 21, 22
    STATE_MONAD, IO_MONAD, NONE = 23, 24, 25
