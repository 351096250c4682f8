"""Each finished case, on disk at once, for `--resume`."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path

from .. import __version__, limits
from ..errors import FileAccessError, NotAcceptableError
from ..records import Case, Measurement, Status, codec
from ..repo.identity import data_outside_git, file_state
from ..spec import Spec
from ..system.files import ANY_SLUG, access, read_bytes, slug, write_text

_FOLDER = "journal"
_DATA = "*"  # stands for the files that native code may have read unseen
# The folders in `--out` with something for each case, under its slug.
PER_CASE = ("logs", "outputs", "artifacts")


@dataclass(frozen=True)
class Origin:
    """All that a measurement depends on."""

    spec: str
    code: str
    base: str
    environment: str
    torchgate: str = __version__


@dataclass(frozen=True)
class _Entry(Measurement):
    files: dict[str, str] = field(default_factory=dict)  # the state of each that it may rest on


class Journal:
    def __init__(self, out: Path, origin: Origin, spec: Spec, resume: bool) -> None:
        self._folder, self._root = out / _FOLDER, spec.folder
        cases = spec.cases
        self._data = {_DATA: data_outside_git(spec, out)}
        header = self._folder / "origin.json"
        self.is_resumed = resume and header.exists()
        if self.is_resumed:
            _check(header, origin)
            return
        with access(out, "write"):
            # Only what is ours by name, as `--out` may hold the user's files too.
            ours = {slug(case.id) for case in cases}
            if header.exists():
                ours |= {entry.stem for entry in self._folder.glob(f"{ANY_SLUG}.json")}
                header.unlink()  # first, so that no kill leaves it over another run's cases
            for path in [path for name in (_FOLDER, *PER_CASE) for path in (out / name).glob("*")]:
                if path.stem in ours:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
        write_text(header, codec.dumps(origin))

    def recall(self, case: Case) -> Measurement | None:
        """Unless a file that it used has changed since."""
        if self.is_resumed:
            with suppress(FileAccessError, ValueError):  # it then just runs again
                text = read_bytes(self._entry(case), limits.RESULTS_BYTES)
                files = codec.loads(_Entry, text).files
                if not files or files == self._states(files.keys() - {_DATA}):
                    return codec.loads(Measurement, text)
        return None

    def record(self, case: Case, measurement: Measurement) -> None:
        if measurement.status is not Status.NOT_RUN:
            used = (file for file in map(Path, measurement.reads) if file.is_file())
            files = self._states(os.path.relpath(file, self._root) for file in used)
            write_text(self._entry(case), codec.dumps(_Entry(**vars(measurement), files=files)))

    def _states(self, names: Iterable[str]) -> dict[str, str]:
        return self._data | {name: file_state(self._root / name) for name in names}

    def _entry(self, case: Case) -> Path:
        return self._folder / f"{slug(case.id)}.json"


def _check(header: Path, origin: Origin) -> None:
    try:
        earlier = codec.loads(Origin, read_bytes(header, limits.SPEC_BYTES))
        changed = [
            f.name for f in fields(Origin) if getattr(earlier, f.name) != getattr(origin, f.name)
        ]
    except ValueError:
        changed = ["journal"]
    if changed:
        raise NotAcceptableError(
            f"{header.parent.parent}: this run can't be resumed, as the {changed[0]} has changed "
            "since. Undo that, or run without --resume."
        )
