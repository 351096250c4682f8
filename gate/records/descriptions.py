"""What a worker can tell of a model, for `init` and `explain`."""

from dataclasses import dataclass

from .measurements import Operator


@dataclass(frozen=True)
class Submodule:
    """A submodule that was called."""

    path: str
    caller: str  # empty for the model itself
    kind: str
    source: str  # the place of its `forward`


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int, ...]
    below: int | None = None  # for whole numbers, their limit. 1 means a mask of ones


@dataclass(frozen=True)
class Description:
    module: str = ""  # the name under which the factory's file was imported
    import_path: tuple[str, ...] = ()  # what that took on `sys.path`
    class_name: str = ""  # unless a factory builds the model
    inputs: tuple[Input, ...] = ()
    missing: tuple[str, ...] = ()  # the arguments without which that class can't be built
    generates: bool = False
    parts: tuple[Submodule, ...] = ()
    reference_profile: tuple[Operator, ...] = ()
    profile: tuple[Operator, ...] = ()
