"""From a model to a spec, a factory and a workflow that run as they are."""

import os
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import limits
from ..engine.workers.probe import probe
from ..errors import FileAccessError, GitError, SelectionError
from ..protocol import Task
from ..records import DEFAULT_SPEC, Description, Hub, ModelCase
from ..repo.git import Repository
from ..report import starter
from ..report.console import Console
from ..spec import load_spec
from ..spec.editing import with_model
from ..system.files import read_bytes, write_bytes
from ..units import some

_FACTORY = Path("torchgate_models.py")
_WORKFLOW = Path(".github/workflows/torchgate.yml")


@dataclass(frozen=True)
class Wish:
    model: str
    params: dict[str, Any]
    inputs: list[tuple[list[int], int | None]]
    action: str
    python: str | None

    @property
    def hub(self) -> Hub | None:
        if ":" in self.model:
            return None
        return Hub("timm" if self.model.startswith("timm/") else "transformers", self.model)


def initialise(wish: Wish, console: Console) -> None:
    name, spec = _name(wish.model), Path(DEFAULT_SPEC)
    if os.path.lexists(spec) and name in {case.name for case in load_spec(spec).cases}:
        raise FileAccessError(f"{spec}: it has a model `{name}` already. Add this one by hand.")
    console.tell(f"Loading {wish.model} ...")
    description, files = _describe(wish), {}
    factory, params = wish.model, wish.params
    if description.class_name:
        files[_FACTORY] = _with_factory(name, wish, description)
        factory, params = f"{_FACTORY}:make_{name}", {}
    files[spec] = _with_model(
        spec, starter.render_model(name, factory, params, generates=description.generates)
    )
    root = _repository_root()
    if os.path.lexists(workflow := Path(os.path.relpath(root / _WORKFLOW))):
        console.tell(f"Left {workflow} as it is.")
    else:
        path_in_git, install = os.path.relpath(spec, root), _requirements(root, wish.hub)
        files[workflow] = starter.render_workflow(wish.action, path_in_git, install)
    for path, text in files.items():
        verb = "Added to" if path.exists() else "Wrote"
        write_bytes(path, text.encode(errors="surrogateescape"))
        console.tell(f"{verb} {path}")
    if workflow in files and wish.action == starter.DEFAULT_ACTION:
        console.tell("In that workflow, OWNER stands for the account that hosts torchgate.")
    if description.missing:
        lack = f"`{description.class_name}` needs {some(description.missing)}"
        console.tell(f"\n{lack}, so fill in `make_{name}` in {_FACTORY} first.")
    console.tell("\nNext: `torchgate run`, then `torchgate accept`, and commit the files.")


def _with_factory(name: str, wish: Wish, description: Description) -> str:
    if wish.hub:
        new = starter.render_hub_factory(name, wish.hub, description)
    else:
        source = wish.model.rpartition(":")[0]
        new = starter.render_class_factory(name, description, wish.params, source)
    if not os.path.lexists(_FACTORY):
        return new
    if f"def make_{name}(" in (old := _text_of(_FACTORY)):
        raise FileAccessError(f"{_FACTORY}: it has `make_{name}` already. Add the model by hand.")
    imports, _, function = new.partition("\n\n\n")
    missing = [line for line in imports.splitlines() if line not in ("", *old.splitlines())]
    top, *rest = re.split(r"\s*\n(?=def |class |@)", old.rstrip(), maxsplit=1)
    return "\n\n\n".join(("\n".join([top, *missing]), *rest, function))


def _with_model(spec: Path, entry: str) -> str:
    if not os.path.lexists(spec):
        return starter.render_spec(entry)
    if not (text := with_model(_text_of(spec), entry)):
        cause = "`init` finds no safe place in it. Add this under `models` by hand"
        raise FileAccessError(f"{spec}: {cause}:\n{entry}")
    return text


def _text_of(path: Path) -> str:
    """So that it is written back byte for byte."""
    return read_bytes(path, limits.SPEC_BYTES).decode(errors="surrogateescape")


def _describe(wish: Wish) -> Description:
    if wish.model.endswith(".py"):
        raise SelectionError(f"Name a class or factory in that file, as `{wish.model}:Name`.")
    if wish.hub and (wish.params or wish.inputs):
        raise SelectionError("A model's id takes no --param or --input. Edit its factory.")
    params = {"arguments": wish.params, "inputs": wish.inputs}
    case = ModelCase.outside_a_spec(wish.model, factory=wish.model, params=params, hub=wish.hub)
    launches = probe([case], Path.cwd(), wish.python, Task.DESCRIBE)
    with closing(launches):
        return next(launches).describe(f"`{wish.model}` can't be used", SelectionError)


def _name(model: str) -> str:
    last = re.split(r"[:/]", model.rstrip("/"))[-1]
    last = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", last) if ":" in model else last
    return re.sub(r"\W+", "_", last).strip("_").lower() or "model"


def _repository_root() -> Path:
    with suppress(GitError):
        return Repository.around(Path.cwd()).root
    return Path.cwd()


def _requirements(root: Path, hub: Hub | None) -> str:
    words = [hub.library] if hub else []
    if (root / "requirements.txt").exists():
        words.append("-r requirements.txt")
    elif (root / "pyproject.toml").exists() or (root / "setup.py").exists():
        words.append("-e .")
    return " ".join(words)
