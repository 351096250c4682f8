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

# As a field's `metadata`.
UNLESS_DEFAULT = {"written": "unless default"}  # so that a new field changes no old digest
NEVER_WRITTEN = {"written": "never"}
INLINE = {"written": "inline"}  # a dict of numbers, whose keys stand beside the other fields


class Extensible:
    """A record with an INLINE field `more`, for the names that only `catalog/` knows."""

    @classmethod
    def of(cls: type[T], values: dict[str, Any]) -> T:
        named = {
            name: value for name, value in values.items() if name in _arguments(cast(Any, cls))
        }
        return cls(**named, more={k: v for k, v in values.items() if k not in named})  # type: ignore[call-arg]

    def get(self, name: str) -> float | None:
        return cast(float | None, getattr(self, name, vars(self)["more"].get(name)))


def dumps(record: object, indent: int | None = None) -> str:
    """Strict JSON: a number that isn't finite is written as null."""
    return json.dumps(_encode(record), indent=indent, allow_nan=False)


def loads(kind: type[T], text: str | bytes) -> T:
    """Raises ValueError unless the text is a `kind`. Fields that we don't know are ignored."""
    return decode(kind, json.loads(text))


def decode(kind: type[T], data: object) -> T:
    return cast(T, _decode(kind, data, kind.__name__))


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {k: _encode(v) for field, item in fields for k, v in _written(field, item).items()}
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def _written(field: "dataclasses.Field[Any]", value: Any) -> dict[str, Any]:
    if field.metadata == INLINE:
        return dict(value)
    is_left_out = field.metadata and (
        field.metadata == NEVER_WRITTEN or value in (field.default, {})
    )
    return {} if is_left_out else {field.name: value}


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
        if kind is float and (data is None or type(data) is int):
            return math.nan if data is None else float(data)
        if type(data) is kind and not (kind is int and abs(data) > sys.float_info.max):
            return data
    raise ValueError(f"{where} can't be {data!r:.40}")


def _decode_record(kind: Any, data: dict[str, Any], where: str) -> Any:
    values = {
        name: _decode(annotation, data[name], f"{where}.{name}")
        for name, annotation in _arguments(kind).items()
        if name in data
    }
    for name in (field.name for field in dataclasses.fields(kind) if field.metadata == INLINE):
        others = (pair for pair in data.items() if pair[0] not in _arguments(kind))
        values[name] = {k: v for k, v in others if v is None or _is_number(v)}
    try:
        return kind(**values)
    except TypeError as error:
        raise ValueError(f"{where} is incomplete: {error}") from error


@functools.cache
def _arguments(kind: Any) -> dict[str, Any]:
    return {f.name: f.type for f in dataclasses.fields(kind) if f.init}


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) <= sys.float_info.max)
