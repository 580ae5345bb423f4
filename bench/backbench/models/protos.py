"""Builds protobuf messages from a table of their fields, so that no vendor's library is needed."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_SCALARS = {"bool": "TYPE_BOOL", "bytes": "TYPE_BYTES", "int": "TYPE_INT64", "str": "TYPE_STRING"}


def message_class(messages: Mapping[str, Mapping[str, tuple[int, str]]]) -> Any:
    """Return the first message's class. A field is its number and type, starred if repeated."""
    file = descriptor_pb2.FileDescriptorProto(name="table.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field_name, (number, spelling) in fields.items():
            kind = spelling.removesuffix("*")
            label = "LABEL_OPTIONAL" if kind == spelling else "LABEL_REPEATED"
            typed = {"type": _SCALARS[kind]} if kind in _SCALARS else {"type_name": f".{kind}"}
            message.field.add(name=field_name, number=number, label=label, **typed)
    return message_factory.GetMessages([file])[next(iter(messages))]
