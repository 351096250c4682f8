"""YAML to cases."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..errors import FileAccessError, InvalidFileError, SelectionError
from ..globs import is_selected
from ..records import TAG, Case, codec
from ..system.files import slug
from ..units import some
from .cases import check_size, expand, name_nodes
from .keys import SPEC
from .syntax.document import Document, line_of, suggest
from .syntax.scalars import Schema, read_or_report

__all__ = ["Spec", "json_schema", "load_spec"]


@dataclass(frozen=True)
class Spec:
    folder: Path
    baseline: Path | None
    cases: tuple[Case, ...]
    lines: dict[str, int]  # where each model's entry starts
    tags: dict[str, tuple[str, ...]]  # by model
    geomean_speedup: float | None = None
    untracked: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # notes on the combinations that can't work
    notes: tuple[str, ...] = ()
    version: int = 1

    @cached_property
    def digest(self) -> str:
        """Identifies what the spec asks for, whatever its comments, layout and location."""
        cases = sorted(codec.dumps(case) for case in self.cases)
        return hashlib.sha256("\n".join(cases).encode()).hexdigest()

    @property
    def untracked_paths(self) -> list[Path]:
        paths = (Path(os.path.normpath(self.folder / name)) for name in self.untracked)
        return [path.parent.resolve() / path.name for path in paths]

    def stored_outputs(self, case_id: str) -> Path | None:
        """Where a case's accepted outputs are kept, if it has any."""
        if self.baseline is None:
            return None
        return self.baseline.with_name(f"{self.baseline.stem}-outputs") / f"{slug(case_id)}.npz"

    def select(self, patterns: tuple[str, ...]) -> list[Case]:
        """By names, ids and `tag:NAME`. Any one match will do."""
        tags = tuple(glob.removeprefix(TAG) for glob in patterns if glob.startswith(TAG))
        return [
            case
            for case in self.cases
            if is_selected(patterns, case.name, case.id)
            or (tags and is_selected(tags, *self.tags[case.name]))
        ]

    def find_one(self, pattern: str) -> Case:
        exact = [case for case in self.cases if case.id == pattern]
        if not (cases := exact or self.select((pattern,))):
            raise SelectionError(self.why_nothing_selected((pattern,)))
        if len(cases) > 1:
            ids = some((case.id for case in cases), 10)
            raise SelectionError(f"`{pattern}` matches {len(cases)} cases. Name one of: {ids}.")
        return cases[0]

    def why_nothing_selected(self, patterns: tuple[str, ...]) -> str:
        globs = " or ".join(f"`{pattern}`" for pattern in patterns)
        tags = (TAG + tag for tags in self.tags.values() for tag in tags)
        hint = suggest(patterns[0], dict.fromkeys([*self.tags, *tags]))
        return f"No case was selected: no model's name or case's id matches {globs}. {hint}"


def load_spec(path: Path) -> Spec:
    if not path.exists():
        raise FileAccessError(f"{path}: there is no such spec. Create it, or give another path.")
    document = Document(path)
    check_size(document)
    settings = read_or_report(SPEC, document.root, "", document)
    cases, left_out = expand(settings, document) if settings else ([], [])
    if document.faults:
        raise InvalidFileError(path, document.faults)
    baseline = settings["baseline"] and path.parent / settings["baseline"].replace("\\", "/")
    sections = [key for key in ("models", "scripts") if settings[key]]
    return Spec(
        path.parent.resolve(),
        baseline,
        tuple(cases),
        lines={name: line_of(node) for name, node in name_nodes(settings, document).items()},
        tags={name: one["tags"] or () for key in sections for name, one in settings[key].items()},
        geomean_speedup=settings["geomean_speedup"],
        untracked=settings["untracked"] or (),
        left_out=tuple(left_out),
        notes=tuple(document.notes),
        version=settings["version"],
    )


def json_schema() -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "torchgate spec",
        "anyOf": [{"required": ["models"]}, {"required": ["scripts"]}],
    } | SPEC.schema
