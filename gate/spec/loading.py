"""Loads a spec, the user's YAML file, as a `Spec`: its cases and the settings of the whole run.

A case is one model or script, with one choice of parameters, device, backend, mode and dtype.
"""

import os
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from ..errors import FileAccessError, InvalidFileError, SelectionError
from ..globs import is_selected
from ..records import TAG, Case, Gap
from ..system.files import digest, slug
from ..units import some
from .cases import expand, name_nodes
from .keys import COVERAGE, SPEC
from .size import check_size
from .syntax.containers import Settings
from .syntax.document import Document, line_of, suggest
from .syntax.scalars import Schema, read_or_report

_MAX_IDS_SHOWN = 10  # a choice: enough to pick from, in a message that stays short


@dataclass(frozen=True)
class Spec:
    folder: Path
    baseline: Path | None
    cases: tuple[Case, ...]
    digest: str  # of what it asks for, whatever its comments, layout and location
    lines: dict[str, int]  # where each model's entry starts
    tags: dict[str, tuple[str, ...]]  # by model
    geomean_speedup: float | None = None
    coverage: float | None = None
    untracked: tuple[str, ...] = ()
    base_install: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # notes on the combinations that can't work
    notes: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = ()  # settings that can apply to no case

    @property
    def untracked_paths(self) -> list[Path]:
        """Returns the `untracked` paths as absolute ones, without following a final symlink."""
        paths = (Path(os.path.normpath(self.folder / name)) for name in self.untracked)
        return [path.parent.resolve() / path.name for path in paths]

    def stored_outputs(self, case_id: str) -> Path | None:
        """Returns the file for a case's accepted outputs, or None without a baseline."""
        if self.baseline is None:
            return None
        return self.baseline.with_name(f"{self.baseline.stem}-outputs") / f"{slug(case_id)}.npz"

    def select(self, patterns: tuple[str, ...]) -> list[Case]:
        """Returns the cases that match any pattern: a glob of names or ids, or `tag:NAME`."""
        tags = tuple(glob.removeprefix(TAG) for glob in patterns if glob.startswith(TAG))
        return [
            case
            for case in self.cases
            if is_selected(patterns, case.name, case.id)
            or (tags and is_selected(tags, *self.tags[case.name]))
        ]

    def find_one(self, pattern: str) -> Case:
        """Returns the case with this id, or else the only case that the pattern selects."""
        exact = [case for case in self.cases if case.id == pattern]
        cases = exact or self.select((pattern,))
        if not cases:
            raise SelectionError(self.why_nothing_selected((pattern,)))
        if len(cases) > 1:
            ids = some((case.id for case in cases), _MAX_IDS_SHOWN)
            raise SelectionError(f"`{pattern}` matches {len(cases)} cases. Name one of: {ids}.")
        return cases[0]

    def why_nothing_selected(self, patterns: tuple[str, ...]) -> str:
        globs = " or ".join(f"`{pattern}`" for pattern in patterns)
        model_names = list(self.tags)
        tag_patterns = [TAG + tag for tags in self.tags.values() for tag in tags]
        hint = suggest(patterns[0], dict.fromkeys(model_names + tag_patterns))
        return f"No case was selected: no model's name or case's id matches {globs}. {hint}"


def load_spec(path: Path, text: str = "") -> Spec:
    """Reads and checks a spec, or a `text` in its place. One error lists all its faults."""
    if not text and not path.exists():
        raise FileAccessError(f"{path}: there is no such spec. Create it, or give another path.")
    document = Document.of_text(path, text) if text else Document.read(path)
    check_size(document)
    settings = read_or_report(SPEC, document.root, "", document)
    cases, left_out = expand(settings, document) if settings else ([], [])
    if document.faults:
        raise InvalidFileError(path, document.faults)
    baseline = None
    if settings["baseline"]:
        baseline = path.parent / settings["baseline"].replace("\\", "/")
    entries = (settings["models"] or {}) | (settings["scripts"] or {})
    return Spec(
        path.parent.resolve(),
        baseline,
        tuple(cases),
        digest=_digest(settings),
        lines={name: line_of(node) for name, node in name_nodes(settings, document).items()},
        tags={name: entry["tags"] or () for name, entry in entries.items()},
        geomean_speedup=settings["geomean_speedup"],
        coverage=settings["thresholds"][COVERAGE] if settings["thresholds"] else None,
        untracked=settings["untracked"] or (),
        base_install=settings["base_install"] or (),
        left_out=tuple(left_out),
        notes=tuple(document.notes),
        gaps=tuple(document.gaps),
    )


def _digest(settings: Settings) -> str:
    """Digests the values that the spec gives. Defaults are left out, so new keys don't alter it."""
    given = {k: v for k, v in settings.given.items() if k not in ("baseline", "version")}
    return digest(_as_plain_data(given))


def _as_plain_data(value: object, *, is_ordered: bool = False) -> object:
    if isinstance(value, Settings):
        value = value.given
    if isinstance(value, dict):
        # Order only matters among the rules for outputs, where the first match applies.
        keys = list(value) if is_ordered else sorted(value, key=str)
        return [(key, _as_plain_data(value[key], is_ordered=key == "outputs")) for key in keys]
    if isinstance(value, list | tuple):
        return [_as_plain_data(item) for item in value]
    return repr(value.value if isinstance(value, Enum) else value)


def json_schema() -> Schema:
    """Returns the spec's JSON Schema, with which editors complete and check it."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "torchgate spec",
        "anyOf": [{"required": ["models"]}, {"required": ["scripts"]}],
    } | SPEC.schema
