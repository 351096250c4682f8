"""The files that `init` writes."""

import json
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import __version__
from ..catalog.workloads import GENERATION, INFERENCE
from ..records import Description, Hub, Input
from .templates import Code, render

DEFAULT_ACTION = f"OWNER/torchgate@v{__version__}"


def render_spec(model: str) -> str:
    return render("torchgate.yaml", model=Code(textwrap.indent(model, "  ").rstrip()))


def render_model(name: str, factory: str, params: Mapping[str, Any], generates: bool) -> str:
    # In a spec, a list is several values.
    values = {key: [value] if isinstance(value, list) else value for key, value in params.items()}
    mode = Code(f"[{INFERENCE}, {GENERATION}]" if generates else INFERENCE)
    return render("model.yaml", name=name, factory=factory, params=values, mode=mode)


def render_workflow(action: str, spec: str, install: str) -> str:
    return render("workflow.yml", action=action, spec=spec, install=install)


def _factory(name: str, batch: int, **code: str) -> str:
    return render(
        "factory.py", name=Code(name), batch=batch, **{k: Code(v) for k, v in code.items()}
    )


def render_hub_factory(name: str, hub: Hub, description: Description) -> str:
    model = f"transformers.{description.class_name}.from_pretrained({json.dumps(hub.id)})"
    if hub.library == "timm":
        model = f"timm.create_model({json.dumps(hub.id.removeprefix('timm/'))}, pretrained=True)"
    lines = "".join(f'        "{item.name}": {_tensor(item)},\n' for item in description.inputs)
    imports = "\n".join(sorted(["import torch", f"import {hub.library}"]))
    return _factory(imports=imports, name=name, batch=1, model=model, inputs=f"{{\n{lines}    }}")


def render_class_factory(
    name: str, description: Description, params: Mapping[str, Any], source: str
) -> str:
    imported = description.class_name.partition(".")[0]
    imports = f"import torch\n\nfrom {description.module} import {imported}"
    # A spec's own folder and its `src` are on the import path, but a script's folder is not.
    found_from = (
        Path(source).resolve().parents[description.module.count(".")]
        if source.endswith(".py")
        else Path.cwd()
    )
    if description.module.startswith("_spec_") or found_from not in (
        Path.cwd(),
        Path.cwd() / "src",
    ):
        folder = json.dumps(os.path.relpath(found_from))
        found = f"runpy.run_path({json.dumps(source)})[{json.dumps(imported)}]"
        imports = "import runpy\nimport sys\n\nimport torch\n\n"
        imports += f"sys.path.append({folder})\n{imported} = {found}"
    arguments = ", ".join(f"{key}={value!r}" for key, value in params.items())
    if description.missing:
        given = filter(None, (arguments, *(f"{key}=..." for key in description.missing)))
        inputs = ", ".join(f'"{item.name}": ...' for item in description.inputs)
        code = {"imports": imports, "name": name, "inputs": f"{{{inputs}}}" if inputs else "..."}
        code["model"] = f"{description.class_name}({', '.join(given)})"
        return render("unfinished_factory.py", **{key: Code(text) for key, text in code.items()})
    tensors = ", ".join(map(_tensor, description.inputs))
    return _factory(
        imports=imports,
        name=name,
        batch=description.inputs[0].shape[0],
        model=f"{description.class_name}({arguments})",
        inputs=tensors if len(description.inputs) == 1 else f"({tensors})",
    )


def _tensor(item: Input) -> str:
    sizes = ", ".join(["batch_size", *map(str, item.shape[1:])])
    if item.below is None:
        return f"torch.randn({sizes})"
    if item.below == 1:
        return f"torch.ones({sizes}, dtype=torch.long)"
    return f"torch.randint({item.below}, [{sizes}])"
