"""From a model to a spec, a factory and a workflow that run as they are."""

import os
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..engine.workers.probe import probe
from ..errors import FileAccessError, GitError, SelectionError
from ..protocol import Task
from ..records import DEFAULT_SPEC, Case, Description, Hub
from ..repo.git import Repository
from ..report import starter
from ..report.console import Console
from ..system.files import write_text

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
    _refuse_to_overwrite(Path(DEFAULT_SPEC))
    console.tell(f"Loading {wish.model} ...")
    description, name = _describe(wish), _name(wish.model)
    files = {}
    if description.class_name:
        _refuse_to_overwrite(_FACTORY)
        source = wish.model.rpartition(":")[0]
        files[_FACTORY] = (
            starter.render_hub_factory(name, wish.hub, description)
            if wish.hub
            else starter.render_class_factory(name, description, wish.params, source)
        )
        files[Path(DEFAULT_SPEC)] = starter.render_spec(name, f"{_FACTORY}:make_{name}", {})
    else:
        files[Path(DEFAULT_SPEC)] = starter.render_spec(name, wish.model, wish.params)
    root = _repository_root()
    if os.path.lexists(workflow := Path(os.path.relpath(root / _WORKFLOW))):
        console.tell(f"Left {workflow} as it is.")
    else:
        spec = os.path.relpath(DEFAULT_SPEC, root)
        files[workflow] = starter.render_workflow(wish.action, spec, _requirements(root, wish.hub))
    for path, text in files.items():
        write_text(path, text)
        console.tell(f"Wrote {path}")
    if workflow in files and wish.action == starter.DEFAULT_ACTION:
        console.tell("In that workflow, OWNER stands for the account that hosts torchgate.")
    console.tell("\nNext: `torchgate run`, then `torchgate accept`, and commit the files.")


def _refuse_to_overwrite(path: Path) -> None:
    if os.path.lexists(path):
        cause = "it is there already, and `init` overwrites nothing. Add the model to it by hand."
        raise FileAccessError(f"{path}: {cause}")


def _describe(wish: Wish) -> Description:
    if wish.model.endswith(".py"):
        raise SelectionError(f"Name a class or factory in that file, as `{wish.model}:Name`.")
    if wish.hub and (wish.params or wish.inputs):
        raise SelectionError("A model's id takes no --param or --input. Edit its factory.")
    params = {"arguments": wish.params, "inputs": wish.inputs}
    case = Case.outside_a_spec(wish.model, factory=wish.model, params=params, hub=wish.hub)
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
