"""Protobuf classes for messages whose own classes come only with MindSpore or TensorBoard."""

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


def message_class(wanted: str, messages: Mapping[str, str]) -> Any:
    """In `messages`, a field is written name=number:type. A star after the type makes it repeated."""
    file, kinds = descriptor_pb2.FileDescriptorProto(name="messages.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field, number, kind, star in re.findall(r"(\w+)=(\d+):(\w+)(\*?)", fields):
            typed = {"type_name": kind} if kind in messages else {"type": f"TYPE_{kind.upper()}"}
            label = kinds.LABEL_REPEATED if star else kinds.LABEL_OPTIONAL
            message.field.add(name=field, number=int(number), label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(wanted))
