"""The part of pprof's format that we write.

https://github.com/google/pprof/blob/main/proto/profile.proto
"""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is (number, type); a type in brackets is repeated. All text is an index into `string_table`.
_MESSAGES = {
    "Profile": {
        "sample_type": (1, "[ValueType]"),
        "sample": (2, "[Sample]"),
        "mapping": (3, "[Mapping]"),
        "location": (4, "[Location]"),
        "function": (5, "[Function]"),
        "string_table": (6, "[string]"),
        "period_type": (11, "ValueType"),
        "period": (12, "int64"),
        "default_sample_type": (14, "int64"),
    },
    "ValueType": {"type": (1, "int64"), "unit": (2, "int64")},
    "Sample": {"location_id": (1, "[uint64]"), "value": (2, "[int64]"), "label": (3, "[Label]")},
    "Label": {"key": (1, "int64"), "str": (2, "int64")},
    "Mapping": {
        "id": (1, "uint64"),
        "memory_start": (2, "uint64"),
        "memory_limit": (3, "uint64"),
        "file_offset": (4, "uint64"),
        "filename": (5, "int64"),
        "build_id": (6, "int64"),
        "has_functions": (7, "bool"),
        "has_filenames": (8, "bool"),
        "has_line_numbers": (9, "bool"),
        "has_inline_frames": (10, "bool"),
    },
    "Location": {
        "id": (1, "uint64"),
        "mapping_id": (2, "uint64"),
        "address": (3, "uint64"),
        "line": (4, "[Line]"),
    },
    "Line": {"function_id": (1, "uint64"), "line": (2, "int64")},
    "Function": {"id": (1, "uint64"), "name": (2, "int64"), "filename": (4, "int64")},
}


def field_number(message: str, field: str) -> int:
    return _MESSAGES[message][field][0]


@cache
def message_classes() -> dict[str, Any]:
    """Return the class of each message, in a pool of their own so as not to clash with the program's."""
    field_proto = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="profile.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = schema.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            item = kind.strip("[]")
            label = field_proto.LABEL_OPTIONAL if item == kind else field_proto.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if item in _MESSAGES:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, item
            else:
                field.type = field_proto.Type.Value(f"TYPE_{item.upper()}")
    return dict(message_factory.GetMessages([schema], descriptor_pool.DescriptorPool()))
