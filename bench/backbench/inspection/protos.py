"""Protobuf messages from a table of their fields, for formats whose own library may be absent."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "bool": _Field.TYPE_BOOL,
    "bytes": _Field.TYPE_BYTES,
    "int": _Field.TYPE_INT64,
    "str": _Field.TYPE_STRING,
}


def message_class(messages: Mapping[str, Mapping[str, tuple[int, str]]]) -> Any:
    """The first message. A field is its number and type, with a star where it is repeated."""
    file = descriptor_pb2.FileDescriptorProto(name="table.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for field_name, (number, spelling) in fields.items():
            kind = spelling.removesuffix("*")
            field = message.field.add(name=field_name, number=number)
            field.label = _Field.LABEL_OPTIONAL if kind == spelling else _Field.LABEL_REPEATED
            field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
            if kind not in _SCALARS:
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(messages))))
