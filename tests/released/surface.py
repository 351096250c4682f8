"""Lists the public surface, one promise on each line. `surface.txt` is a release's list."""

import dataclasses
import enum
import inspect
import typing
from pathlib import Path

import click
import yaml

import gate
from gate.cli import torchgate
from gate.records import Run
from gate.spec import json_schema

_NOT_PROMISED = ("description", "title", "$schema", "version")


def commands():
    context = click.Context(torchgate)
    for name in torchgate.list_commands(context):
        arguments = 0
        for parameter in torchgate.get_command(context, name).params:
            facts = parameter.to_info_dict()
            arguments += (is_argument := facts["param_type_name"] == "argument")
            shape = [key for key in ("required", "multiple", "is_flag") if facts.get(key)]
            shape += ["many"] * (parameter.nargs == -1)
            if type(facts["default"]) in (str, int, float) and "/bin/" not in str(facts["default"]):
                shape.append(f"default={facts['default']}")
            for flag in [f"argument {arguments}"] if is_argument else parameter.opts:
                yield " ".join(["torchgate", name, flag, *shape])
                for choice in facts["type"].get("choices", ()):
                    yield f"torchgate {name} {flag} takes {choice}"


def spec_keys(schema, path="spec"):
    for key, value in schema.items():
        if key == "properties":
            for name, inner in value.items():
                yield f"{path}.{name}"
                yield from spec_keys(inner, f"{path}.{name}") if name not in _NOT_PROMISED else ()
        elif key in ("additionalProperties", "items", "propertyNames") and value:
            yield from spec_keys(value, f"{path}.*")
        elif key == "anyOf":
            for inner in value:
                yield from spec_keys(inner, path)
        elif key == "enum":
            yield from (f"{path} takes {word}" for word in value)
        elif key == "default":
            spelled = ", ".join(map(str, value)) if isinstance(value, tuple) else value
            yield f"{path} default={spelled}"


def actions(root):
    for file in ("action.yml", "native/action.yml"):
        action = yaml.safe_load((root / file).read_text())
        for name, facts in action["inputs"].items():
            yield f"{file} input {name} default={facts['default']}"
        yield from (f"{file} output {name}" for name in action["outputs"])


def functions():
    def arguments(name, function):
        for position, item in enumerate(inspect.signature(function).parameters.values()):
            place = "keyword" if item.kind is item.KEYWORD_ONLY else f"argument {position}"
            default = "" if item.default is item.empty else f"={item.default!r}"
            yield f"gate.{name} {place}: {item.name}{default}"

    for name in gate.__all__:
        yield f"gate.{name}"
        value = getattr(gate, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            yield f"gate.{name} is a {value.__base__.__name__}"
            continue
        yield from arguments(name, value)
        if hasattr(value, "from_samples"):
            yield from arguments(f"{name}.from_samples", value.from_samples)


def result_fields(kind, path="results"):
    for inner in typing.get_args(kind):
        yield from result_fields(inner, path)
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            yield f"{path}.{field.name}"
            yield from result_fields(field.type, f"{path}.{field.name}")
    elif isinstance(kind, enum.EnumMeta):
        yield from (f"{path} may be {word.value}" for word in kind)


def surface():
    root = Path(gate.__file__).parent.parent
    parts = commands(), spec_keys(json_schema()), actions(root), functions(), result_fields(Run)
    return sorted({line for part in parts for line in part})


if __name__ == "__main__":
    print(*surface(), sep="\n")
