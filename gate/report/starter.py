"""Renders the files that `init` writes: a spec, a workflow, and a factory that builds a model."""

import json
import math
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from .. import __version__
from ..catalog.workloads import GENERATION, INFERENCE
from ..records import Description, Hub, Input
from .templates import Code, render

DEFAULT_ACTION = f"OWNER/torchgate@v{__version__}"


def render_spec(entry: str, *, is_of_tests: bool) -> str:
    template = "tests.yaml" if is_of_tests else "torchgate.yaml"
    return render(template, entry=Code(textwrap.indent(entry, "  ").rstrip()))


def render_model(name: str, factory: str, params: Mapping[str, Any], *, generates: bool) -> str:
    # In a spec, a list is several values.
    values = {key: [value] if isinstance(value, list) else value for key, value in params.items()}
    mode = Code(f"[{INFERENCE}, {GENERATION}]" if generates else INFERENCE)
    return render("model.yaml", name=name, factory=factory, params=values, mode=mode)


def render_script(name: str, command: str, steps: int | None = None) -> str:
    entry = {"command": command, "steps": steps} if steps else {"command": command}
    return yaml.safe_dump({name: entry}, default_flow_style=None, width=math.inf)


def render_workflow(action: str, spec: str, install: str) -> str:
    return render("workflow.yml", action=action, spec=spec, install=install)


def _factory(*, name: str, imports: str, batch: int, model: str, inputs: str) -> str:
    return render(
        "factory.py",
        name=Code(name),
        imports=Code(imports),
        batch=batch,
        model=Code(model),
        inputs=Code(inputs),
    )


def render_hub_factory(name: str, hub: Hub, description: Description) -> str:
    """Returns a factory that loads a pretrained model from transformers or timm."""
    if hub.library == "timm":
        model = f"timm.create_model({json.dumps(hub.id.removeprefix('timm/'))}, pretrained=True)"
    else:
        model = f"transformers.{description.class_name}.from_pretrained({json.dumps(hub.id)})"
        model += ".float()"  # like its inputs, as transformers 5 keeps a checkpoint's dtype
    lines = "".join(f'        "{item.name}": {_tensor(item)},\n' for item in description.inputs)
    imports = "\n".join(sorted(["import torch", f"import {hub.library}"]))
    return _factory(imports=imports, name=name, batch=1, model=model, inputs=f"{{\n{lines}    }}")


def render_class_factory(
    name: str, description: Description, params: Mapping[str, Any], source: str
) -> str:
    """Returns a factory for the user's class, with `...` where arguments are still missing."""
    imports = _class_imports(description, source)
    arguments = [f"{key}={value!r}" for key, value in params.items()]
    arguments += [f"{key}=..." for key in description.missing]
    model = f"{description.class_name}({', '.join(arguments)})"
    if description.missing:
        blanks = ", ".join(f'"{item.name}": ...' for item in description.inputs)
        inputs = f"{{{blanks}}}" if blanks else "..."
        return render(
            "unfinished_factory.py",
            imports=Code(imports),
            name=Code(name),
            inputs=Code(inputs),
            model=Code(model),
        )
    tensors = ", ".join(map(_tensor, description.inputs))
    return _factory(
        imports=imports,
        name=name,
        batch=description.inputs[0].shape[0],
        model=model,
        inputs=tensors if len(description.inputs) == 1 else f"({tensors})",
    )


def _class_imports(description: Description, source: str) -> str:
    """Returns the lines that import torch and the class, which `source`, a file or module, has."""
    imported = description.class_name.partition(".")[0]
    project = Path.cwd()
    import_root = project
    if source.endswith(".py"):
        package_depth = description.module.count(".")
        import_root = Path(source).resolve().parents[package_depth]
    # A spec's own folder and its `src` are on the import path, but a script's folder is not.
    is_on_path = import_root in (project, project / "src")
    has_made_up_name = description.module.startswith("_spec_")  # a file that was loaded by path
    if is_on_path and not has_made_up_name:
        return f"import torch\n\nfrom {description.module} import {imported}"
    return (
        "import runpy\nimport sys\n\nimport torch\n\n"
        f"sys.path.append({json.dumps(os.path.relpath(import_root))})\n"
        f"{imported} = runpy.run_path({json.dumps(source)})[{json.dumps(imported)}]"
    )


def _tensor(item: Input) -> str:
    """Returns the Python expression that makes a sample of this input."""
    sizes = ", ".join(["batch_size", *map(str, item.shape[1:])])
    if item.below is None:
        return f"torch.randn({sizes})"
    if item.below == 1:
        return f"torch.ones({sizes}, dtype=torch.long)"
    return f"torch.randint({item.below}, [{sizes}])"
