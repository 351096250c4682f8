"""A script that shows a fault with nothing of ours."""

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
    """Its paths are relative to `folder`, where it and its inputs lie."""
    kind, device = traits(case.backend.use), case.device
    is_functional = case.backend.options.get("functional")
    choice = f"torch_xla.runtime.set_device_type({device.pjrt_device!r})\n" * bool(
        device.pjrt_device
    )
    build = f"{_function(case.factory, description.module)}(**{case.params!r})"
    return render(
        "reproducer.py",
        title=case.id + f", submodule {case.focus}" * bool(case.focus),
        project=os.path.relpath(spec_folder, folder),
        import_path=[os.path.relpath(entry, folder) for entry in description.import_path],
        device=device.name,
        base_device=device.base_device or device.name,
        dtype=None if case.dtype is DType.DEFAULT else case.dtype.value,
        autocast=case.autocast and case.autocast.value,
        training=case.mode == TRAINING,
        threads=device.threads,
        compares_inputs=not kind.takes_onnx and not is_functional,
        compares_buffers=not kind.is_exported and not is_functional,
        imports=Code(f"import torch_xla\n{choice}" * (device.name == "xla")),
        build=Code('torch.load(HERE / "model.pt", weights_only=False)' if case.hub else build),
        focus=case.focus or "",
        convert=Code(textwrap.indent(_conversion(case).strip(), "    ")),
    )


def _conversion(case: ModelCase) -> str:
    use, options = case.backend.use, case.backend.options
    arguments = {key: value for key, value in options.items() if key in traits(use).options}
    arguments |= {"dynamic": True} if case.dynamic and not case.focus else {}
    return render(
        f"convert/{traits(use).script}.py",
        options=options,
        onnx_file=case.onnx_file,
        arguments={"backend": "eager" if use == "dynamo" else use} | arguments,
        converter=_function(use),
    )


def _function(reference: str, module: str = "") -> Code:
    source, _, name = reference.rpartition(":")
    if source.endswith(".py") and (not module or module.startswith("_spec_")):
        return Code(f"runpy.run_path({source!r})[{name!r}]")
    return Code(
        f"importlib.import_module({(module if source.endswith('.py') else source)!r}).{name}"
    )
