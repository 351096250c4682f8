"""Renders a script that shows a backend's fault without torchgate, to attach to a bug report."""

import os
import textwrap
from pathlib import Path

from ..catalog.backends import traits
from ..catalog.workloads import TRAINING
from ..records import Description, DType, ModelCase
from ..report.templates import Code, render


def render_reproducer(
    case: ModelCase, description: Description, spec_folder: Path, folder: Path
) -> str:
    """Returns the script's text. Its paths are relative to `folder`, where it will be saved."""
    kind = traits(case.backend.use)
    device = case.device
    is_functional = case.backend.options.get("functional")
    title = f"{case.id}, submodule {case.focus}" if case.focus else case.id
    imports = ""
    if device.name == "xla":
        imports = "import torch_xla\n"
        if device.pjrt_device:
            imports += f"torch_xla.runtime.set_device_type({device.pjrt_device!r})\n"
    if case.hub:
        build = 'torch.load(HERE / "model.pt", weights_only=False)'
    else:
        build = f"{_function(case.factory, description.module)}(**{case.params!r})"
    return render(
        "reproducer.py",
        title=title,
        project=os.path.relpath(spec_folder, folder),
        import_path=[os.path.relpath(entry, folder) for entry in description.import_path],
        device=device.name,
        base_device=device.base_device or device.name,
        dtype=None if case.dtype is DType.DEFAULT else case.dtype.value,
        autocast=case.autocast.value if case.autocast else None,
        training=case.mode == TRAINING,
        threads=device.threads,
        compares_inputs=not kind.takes_onnx and not is_functional,
        compares_buffers=not kind.is_exported and not is_functional,
        imports=Code(imports),
        build=Code(build),
        focus=case.focus or "",
        convert=Code(textwrap.indent(_conversion(case).strip(), "    ")),
    )


def _conversion(case: ModelCase) -> str:
    """Returns the code that compiles or exports the model for the case's backend."""
    use, options = case.backend.use, case.backend.options
    arguments = {key: value for key, value in options.items() if key in traits(use).options}
    if case.dynamic and not case.focus:
        arguments["dynamic"] = True
    return render(
        f"convert/{traits(use).script}.py",
        options=options,
        onnx_file=case.onnx_file,
        arguments={"backend": "eager" if use == "dynamo" else use} | arguments,
        converter=_function(use),
    )


def _function(reference: str, module: str = "") -> Code:
    """Returns an expression for the function `file.py:name` or `module:name`.

    `module` is the name under which the worker imported that file, if it is known.
    """
    source, _, name = reference.rpartition(":")
    if not source.endswith(".py"):
        return Code(f"importlib.import_module({source!r}).{name}")
    if not module or module.startswith("_spec_"):  # a made-up name, which nothing can import
        return Code(f"runpy.run_path({source!r})[{name!r}]")
    return Code(f"importlib.import_module({module!r}).{name}")
