"""The base commit, checked out beside the user's tree."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..engine.runner import Side
from ..errors import GateError, GitError
from ..globs import is_selected
from ..judge import loosening
from ..protocol import Sources
from ..records import BASELINE_REF, PREVIOUS_TAG, Case, Check, Duel, Invocation, Loosening
from ..spec.matching import counterparts, on_equal_terms
from ..store.project import Project
from ..system.files import scratch_folder
from .git import Repository
from .history import last_accepted
from .installed import SourceTree
from .tree import counterpart, lay_out

# What decides the installed packages, or is built into them.
_DEPENDENCY_FILES = (
    *("*requirements*.txt", "*requirements*.in", "*constraints*.txt", "environment*.y*ml"),
    *("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "pixi.toml", ".python-version"),
    *("*.lock", "pylock*.toml", "conda*.y*ml", "Dockerfile*", "*.Dockerfile"),
    *("CMakeLists.txt", "*.c", "*.cc", "*.cpp", "*.cu", "*.cuh", "*.h", "*.hpp", "*.pyx", "*.rs"),
)


@dataclass(frozen=True)
class Base:
    commit: str
    folder: Path  # its spec's
    sources: Sources
    own: Project  # the working tree's
    standard: Project | None
    fault: str = ""  # why it has no standard, unless the spec is simply new

    def twin(self, case: Case) -> Case | None:
        return self._cases.get(case.id)

    def rival(self, case: Case) -> Side | None:
        return self.side(case) if Check.PERFORMANCE in case.checks else None

    def side(self, case: Case) -> Side:
        twin, duel = self.twin(case), Duel(commit=self.commit)
        rival = Side(duel, None, self.folder, self.sources, self._code.stale_copy)
        if not self.standard or not twin or twin.skip:
            cause = "the base skips it" if twin else "the case is new since the base"
            return replace(
                rival, duel=replace(duel, obstacle=self.fault or cause, is_new=not self.fault)
            )
        duel = replace(
            duel,
            unseen=tuple(filter(_is_dependency, self.sources.changed)),
            marks=tuple(mark for row in self.standard.rows(twin.id) for mark in row.marks),
            former_id="" if twin.id == case.id else twin.id,
        )
        return replace(rival, duel=duel, case=on_equal_terms(twin, case))

    def loosened(self, only: tuple[str, ...]) -> list[Loosening]:
        if not (before := self.standard):
            return []
        own, selected = self.own, {case.id for case in self.own.spec.select(only)}
        heirs = {old.id: new for new in own.spec.cases if (old := self.twin(new))}
        found = [
            Loosening(heirs.get(old.id, old).id, heirs.get(old.id, old).name, message)
            for old in before.spec.select(only)
            for message in dict.fromkeys(_loosened(before, old, own, heirs.get(old.id), selected))
        ]
        floors = before.spec.geomean_speedup, own.spec.geomean_speedup
        shared = before.spec.untracked, own.spec.untracked
        for name, values, is_looser in (
            ("geomean_speedup", floors, (floors[1] or 0) < (floors[0] or 0)),
            ("untracked", shared, set(shared[1]) - set(shared[0])),
        ):
            found += [Loosening(name, name, loosening.moved(name, *values))] if is_looser else []
        return found

    @cached_property
    def _code(self) -> SourceTree:
        return SourceTree.under(Path(self.sources.tree))

    @cached_property
    def _cases(self) -> dict[str, Case]:
        return counterparts(self.own.spec.cases, self.standard.spec.cases if self.standard else ())


@dataclass(frozen=True)
class Bases:
    """With `--base baseline`, each case meets the commit that last changed its own rows."""

    usual: Base
    by_case: dict[str, Base]

    def of(self, case: Case) -> Base:
        return self.by_case.get(case.id, self.usual)


class NoEarlierRelease(GitError):
    def __init__(self, like: str, is_first: bool) -> None:
        super().__init__(f"there is no earlier release tag that matches `{like}`.")
        self.is_first = is_first  # there is no other tag at all


def find_base(invocation: Invocation, own: Project) -> str | None:
    if not (ref := invocation.base):
        return None
    repository = Repository.around(own.spec.folder)
    if ref == PREVIOUS_TAG:
        if tag := repository.previous_tag(invocation.release_tags):
            return repository.commit(f"refs/tags/{tag}")
        raise NoEarlierRelease(invocation.release_tags, is_first=not repository.other_tags())
    if ref != BASELINE_REF:
        return repository.commit(ref)
    if commit := own.spec.baseline and repository.last_change(own.spec.baseline):
        return commit
    raise GitError("`--base baseline` needs a baseline in git. Accept one, and commit it.")


@contextmanager
def check_out(commit: str | None, invocation: Invocation, own: Project) -> Iterator[Bases | None]:
    if not commit:
        yield None
        return
    selected = {case.id for case in own.spec.select(invocation.only)}
    is_baseline = invocation.base == BASELINE_REF
    commits = (
        {k: v for k, v in last_accepted(own.spec).items() if k in selected} if is_baseline else {}
    )
    with scratch_folder() as scratch:
        bases = {
            c: _open(c, scratch / c[:12], invocation, own) for c in {commit, *commits.values()}
        }
        yield Bases(bases[commit], {name: bases[found] for name, found in commits.items()})


def _open(commit: str, scratch: Path, invocation: Invocation, own: Project) -> Base:
    repository = Repository.around(own.spec.folder)
    head, tree = repository.root, scratch / repository.root.name
    untracked = [Path(os.path.normpath(own.spec.folder / name)) for name in own.spec.untracked]
    ours = [Path(name).resolve() for name in (invocation.out, invocation.compile_cache) if name]
    ours = [folder for folder in ours if not own.spec.folder.is_relative_to(folder)]
    try:
        sources = lay_out(repository, commit, tree, untracked, ours)
        spec = counterpart(Path(invocation.spec), head, tree)
        if not spec.exists() or spec.is_symlink():
            spec = _renamed_spec(sources, own) or spec
        baseline = (
            counterpart(Path(invocation.baseline), head, tree) if invocation.baseline else None
        )
        standard = Project.load(spec, baseline) if spec.exists() else None
        return Base(commit, spec.parent, sources, own, standard)
    except GateError as error:
        fault = str(error).replace(f"{tree}/", "").splitlines()[-1]
        sources = Sources(str(tree), str(head), (), {})
        return Base(
            commit, tree, sources, own, None, f"the base {commit[:12]} can't be read: {fault}"
        )


def _renamed_spec(sources: Sources, own: Project) -> Path | None:
    """Of the specs that the change removes, the one that has the most of this one's cases."""
    matches = {}
    for name in sources.changed:
        if name.endswith((".yaml", ".yml", ".json")) and not Path(sources.head, name).exists():
            with suppress(GateError):
                earlier = Project.load(file := Path(sources.tree, name), None).spec.cases
                matches[file] = len(counterparts(own.spec.cases, earlier))
    return max(filter(matches.get, matches), key=matches.__getitem__, default=None)


def _is_dependency(name: str) -> bool:
    path = PurePosixPath(name)
    return is_selected(_DEPENDENCY_FILES, path.name) or path.parent.name == "requirements"


def _loosened(
    before: Project, old: Case, own: Project, new: Case | None, selected: set[str]
) -> Iterator[str]:
    yield from loosening.in_spec(old, new)
    if not new or new.skip or old.skip:
        return
    if new.id not in selected:
        yield "this run no longer selects it"
    yield from loosening.in_baseline(new, before.rows(old.id), own.rows(new.id))
    if before.stored_outputs(old.id) not in (None, own.stored_outputs(new.id)):
        yield "its stored outputs were replaced"
