"""Puts each finished case's measurement on disk at once, so that `--resume` can skip the case."""

import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from .. import __version__, limits
from ..errors import FileAccessError, NotAcceptableError
from ..records import RESULTS_FORMAT, Case, Measurement, Status, codec
from ..repo.identity import data_outside_git, file_state
from ..spec import Spec
from ..system.files import ANY_SLUG, access, read_bytes, slug, write_text
from . import migrations

# The folders in `--out` that hold something for each case, under its slug.
PER_CASE = ("logs", "outputs", "artifacts")

_FOLDER = "journal"
_ORIGIN = "origin.json"
_UNSEEN_DATA = "*"  # among a case's files, stands for the weights that native code may have read


@dataclass(frozen=True)
class Origin:
    """Digests of all that a run's measurements depend on. The fields are named for a message."""

    spec: str
    code: str
    base: str
    environment: str
    torchgate: str = __version__


@dataclass(frozen=True)
class _Entry(Measurement):
    files: dict[str, str] = field(default_factory=dict)  # the state of each file that it used


@dataclass(frozen=True)
class Journal:
    folder: Path
    root: Path  # the spec's folder, from which files are named
    unseen_data: str  # a digest of the weights outside git
    is_resumed: bool

    @classmethod
    def open(cls, out: Path, origin: Origin, spec: Spec, resume: bool) -> "Journal":
        """Continues the journal in `out` if asked to, and otherwise starts a new one there."""
        header = out / _FOLDER / _ORIGIN
        journal = cls(header.parent, spec.folder, data_outside_git(spec, out), is_resumed=False)
        if resume and header.exists():
            _check_origin(header, origin)
            return replace(journal, is_resumed=True)
        _remove_last_run(out, spec)
        write_text(header, json.dumps({"format": RESULTS_FORMAT} | asdict(origin)))
        return journal

    def recall(self, case: Case) -> Measurement | None:
        """Returns the case's measurement, unless a file that it used has changed since."""
        if not self.is_resumed:
            return None
        try:
            data = json.loads(read_bytes(self._entry(case), limits.RESULTS_BYTES))
            migrations.upgrade_measurement(data)
            files = codec.decode(_Entry, data).files
        except (FileAccessError, *migrations.DAMAGE):  # the case then just runs again
            return None
        if files and files != self._states(files.keys() - {_UNSEEN_DATA}):
            return None
        reads = tuple(os.path.normpath(self.root / name) for name in files if name != _UNSEEN_DATA)
        return replace(codec.decode(Measurement, data), reads=reads)

    def record(self, case: Case, measurement: Measurement) -> None:
        if measurement.status is Status.NOT_RUN:
            return
        used = [name for name in measurement.reads if Path(name).is_file()]
        files = self._states(os.path.relpath(name, self.root) for name in used)
        write_text(self._entry(case), codec.dumps(_Entry(**vars(measurement), files=files)))

    def _states(self, names: Iterable[str]) -> dict[str, str]:
        states = {name: file_state(self.root / name) for name in names}
        return {_UNSEEN_DATA: self.unseen_data} | states

    def _entry(self, case: Case) -> Path:
        return self.folder / f"{slug(case.id)}.json"


def _remove_last_run(out: Path, spec: Spec) -> None:
    """Removes only what has a case's name, as `out` may hold the user's files too."""
    header = out / _FOLDER / _ORIGIN
    slugs = {slug(case.id) for case in spec.cases}
    with access(out, "write"):
        if header.exists():
            slugs |= {entry.stem for entry in header.parent.glob(f"{ANY_SLUG}.json")}
            header.unlink()  # first, so that no kill leaves it over another run's cases
        for folder in (_FOLDER, *PER_CASE):
            for path in list((out / folder).glob("*")):
                if path.stem in slugs and path.is_dir():
                    shutil.rmtree(path)
                elif path.stem in slugs:
                    path.unlink()


def _check_origin(header: Path, origin: Origin) -> None:
    try:
        data = json.loads(read_bytes(header, limits.SPEC_BYTES))
        earlier = asdict(codec.decode(Origin, data))
    except ValueError:
        changed = ["journal"]
    else:
        if "format" not in data:  # format 1 digests the spec otherwise. Its `code` covers that too
            earlier["spec"] = origin.spec
        changed = [name for name, value in asdict(origin).items() if earlier[name] != value]
    if changed:
        raise NotAcceptableError(
            f"{header.parent.parent}: this run can't be resumed, as the {changed[0]} has changed "
            "since. Undo that, or run without --resume."
        )
