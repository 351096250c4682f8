"""What each configured Python can run here."""

from pathlib import Path

from ..engine.workers.probe import probe
from ..records import ModelCase
from ..report.console import Console
from ..spec import load_spec

_EVERYTHING = Path(__file__).with_name("every_backend.yaml")


def examine(spec_path: Path | None, python: str | None, console: Console) -> bool:
    """Whether all that the spec requires is there. Without one, it asks about every backend."""
    spec = load_spec(spec_path or _EVERYTHING)
    targets: dict[tuple[str, str], ModelCase] = {}
    for case in sorted(spec.cases, key=lambda case: case.device.label):
        if not case.skip and isinstance(case, ModelCase):
            targets.setdefault((case.device.label, case.backend.name), case)
    is_complete, device = True, None
    for launch in probe(targets.values(), spec.folder, python):
        case, found = launch.job.case, launch.run().measurement
        if case.device != device:
            console.show_device(device := case.device, launch.python, found.environment)
        console.show_backend(case, found.failure)
        is_complete &= case.is_optional or not found.failure
    return is_complete
