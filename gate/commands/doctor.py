"""What each configured Python can run here."""

import tempfile
from pathlib import Path

from ..engine.workers.probe import probe
from ..records import Case
from ..report.console import Console
from ..spec import Spec, load_spec

_EVERYTHING = """
version: 1
devices:
  cpu:
    backends:
      eager: {}
      inductor: {}
      export: {}
      aotinductor: {optional: true}
      onnxruntime: {optional: true}
  cuda: {optional: true}
  xla: {optional: true, backends: [lazy, openxla]}
models: {any: {factory: "torch.nn:Identity"}}
"""


def examine(spec_path: Path | None, python: str | None, console: Console) -> bool:
    """Whether all that the spec requires is there. Without one, it asks about every backend."""
    spec = load_spec(spec_path) if spec_path else _everything()
    targets: dict[tuple[str, str], Case] = {}
    for case in sorted(spec.cases, key=lambda case: case.device.name):
        if not case.skip and not case.is_script:
            targets.setdefault((case.device.name, case.backend.name), case)
    is_complete, device = True, None
    for case, interpreter, report in probe(targets.values(), spec.folder, python):
        found = report.measurement
        if case.device != device:
            console.show_device(device := case.device, interpreter, found.environment)
        console.show_backend(case, found.failure)
        is_complete &= case.is_optional or not found.failure
    return is_complete


def _everything() -> Spec:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        file.write(_EVERYTHING)
        file.flush()
        return load_spec(Path(file.name))
