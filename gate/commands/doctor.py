"""`torchgate doctor`: shows which backends each configured Python can run on this machine."""

from pathlib import Path

from ..engine.workers.probe import probe
from ..records import ModelCase
from ..report.console import Console
from ..spec import load_spec

_EVERYTHING = Path(__file__).with_name("every_backend.yaml")


def examine(spec_path: Path | None, python: str | None, console: Console) -> bool:
    """Returns whether all that the spec requires is there. With no spec, it tries every backend."""
    spec = load_spec(spec_path or _EVERYTHING)
    targets: dict[tuple[str, str], ModelCase] = {}
    for case in sorted(spec.cases, key=lambda case: case.device.label):
        if not case.skip and isinstance(case, ModelCase):
            targets.setdefault((case.device.label, case.backend.name), case)
    is_complete = True
    device = None
    for launch in probe(targets.values(), spec.folder, python):
        case = launch.job.case
        found = launch.run().measurement
        if case.device != device:
            device = case.device
            console.show_device(device, launch.python, found.environment)
        console.show_backend(case, found.failure)
        if found.failure and not case.is_optional:
            is_complete = False
    return is_complete
