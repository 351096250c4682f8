"""Records to JSON and back, guided by their type annotations."""

import dataclasses
import functools
import json
import math
import sys
import types
import typing
from enum import Enum
from typing import Any, TypeVar, cast

T = TypeVar("T")

# Two values for a field's `metadata`.
NEVER_WRITTEN = {"written": "never"}
INLINE = {"written": "inline"}  # a dict of numbers, whose keys are written beside the other fields


class Extensible:
    """A record that keeps the names which only `catalog/` knows in an INLINE field, `more`."""

    @classmethod
    def of(cls: type[T], values: dict[str, Any]) -> T:
        declared = _field_types(cast(Any, cls))
        named = {name: value for name, value in values.items() if name in declared}
        more = {name: value for name, value in values.items() if name not in declared}
        return cls(**named, more=more)  # type: ignore[call-arg]

    def get(self, name: str) -> float | None:
        more: dict[str, float | None] = vars(self)["more"]
        return getattr(self, name, more.get(name))


def dumps(record: object, indent: int | None = None) -> str:
    """Returns strict JSON, in which a number that isn't finite is null."""
    return json.dumps(encode(record), indent=indent, allow_nan=False)


def loads(kind: type[T], text: str | bytes) -> T:
    """Raises ValueError unless the text is a `kind`. Fields that we don't know are ignored."""
    return decode(kind, json.loads(text))


def encode(value: Any) -> Any:
    """Turns records into the dicts and lists that JSON can hold."""
    if dataclasses.is_dataclass(value):
        return encode(_written_fields(value))
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def decode(kind: type[T], data: object) -> T:
    """Builds a `kind` from parsed JSON. Raises ValueError, naming the first field that is wrong."""
    return cast(T, _decode(kind, data, kind.__name__))


def _written_fields(record: Any) -> dict[str, Any]:
    written = {}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if field.metadata == INLINE:
            written.update(value)
        elif field.metadata != NEVER_WRITTEN:
            written[field.name] = value
    return written


def _decode(kind: Any, data: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:  # only ever `X | None`
        return None if data is None else _decode(arguments[0], data, where)
    if origin is tuple and isinstance(data, list):
        return tuple(_decode(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(data))
    if origin is dict and isinstance(data, dict):
        if arguments[1] is Any:
            return data
        return {key: _decode(arguments[1], item, f"{where}.{key}") for key, item in data.items()}
    if origin is None:
        if dataclasses.is_dataclass(kind) and isinstance(data, dict):
            return _decode_record(kind, data, where)
        if issubclass(kind, Enum) and isinstance(data, str):
            return kind(data)
        if kind is float and data is None:
            return math.nan
        if kind is float and _is_number(data):
            return float(data)
        if type(data) is kind and (kind is not int or _is_number(data)):
            return data
    raise ValueError(f"{where} can't be {data!r:.40}")


def _decode_record(kind: Any, data: dict[str, Any], where: str) -> Any:
    declared = _field_types(kind)
    values = {
        name: _decode(annotation, data[name], f"{where}.{name}")
        for name, annotation in declared.items()
        if name in data
    }
    for field in dataclasses.fields(kind):
        if field.metadata == INLINE:
            values[field.name] = {
                name: value
                for name, value in data.items()
                if name not in declared and (value is None or _is_number(value))
            }
    try:
        return kind(**values)
    except TypeError as error:
        raise ValueError(f"{where} is incomplete: {error}") from error


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(kind) if field.init}


def _is_number(value: Any) -> bool:
    """Whether a JSON value can take part in arithmetic with floats. A huge integer can't."""
    return type(value) is float or (type(value) is int and abs(value) <= sys.float_info.max)
