"""The base commit, checked out beside the user's tree."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..errors import GateError, GitError
from ..globs import is_selected
from ..judge import loosening
from ..protocol import Sources
from ..records import BASELINE_REF, PREVIOUS_TAG, Case, Duel, Gap, Loosening
from ..spec.matching import counterparts, on_equal_terms
from ..store.project import Project
from ..system.files import scratch_folder
from .copying import Copier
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
class Side:
    """A case as one tree has it."""

    case: Case
    folder: Path  # its spec's
    code: SourceTree
    sources: Sources | None = None  # where there are two trees


@dataclass(frozen=True)
class Base:
    commit: str
    folder: Path  # its spec's
    sources: Sources
    own: Project  # the working tree's
    project: Project | None
    fault: str = ""  # why it has no project, unless the spec is simply new

    def twin(self, case: Case) -> Case | None:
        return self._cases.get(case.id)

    def side(self, case: Case) -> tuple[Side | None, Duel]:
        """With what is known of the duel before anything runs."""
        if not self.project or not (twin := self.twin(case)) or twin.skip:
            cause = "the base skips it" if self.twin(case) else "the case is new since the base"
            gap = Gap(self.fault or cause, is_expected=not self.fault)
            return None, Duel(commit=self.commit, no_base=gap)
        return Side(on_equal_terms(twin, case), self.folder, self._code, self.sources), Duel(
            commit=self.commit,
            unseen=tuple(filter(_is_dependency, self.sources.changed)),
            marks=tuple(mark for row in self.project.rows(twin.id) for mark in row.marks),
            former_id="" if twin.id == case.id else twin.id,
        )

    def loosened(self, only: tuple[str, ...]) -> list[Loosening]:
        if not (before := self.project):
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
            found += [Loosening("", name, loosening.moved(name, *values))] if is_looser else []
        return found

    @cached_property
    def _code(self) -> SourceTree:
        return SourceTree.under(Path(self.sources.tree))

    @cached_property
    def _cases(self) -> dict[str, Case]:
        return counterparts(self.own.spec.cases, self.project.spec.cases if self.project else ())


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


@contextmanager
def check_out(ref: str, own: Project, written: Sequence[Path], tags: str = "*") -> Iterator[Bases]:
    """`written` are the folders that the run writes to, and `tags` a glob of the releases."""
    commit = _find_commit(ref, own, tags)
    commits = last_accepted(own.spec) if ref == BASELINE_REF else {}
    with scratch_folder() as scratch, ExitStack() as stack:
        bases = {
            name: _open(
                name, scratch / name[:12], own, written, stack.enter_context(closing(Copier()))
            )
            for name in {commit, *commits.values()}
        }
        yield Bases(bases[commit], {name: bases[found] for name, found in commits.items()})


def _find_commit(ref: str, own: Project, tags: str) -> str:
    repository = Repository.around(own.spec.folder)
    if ref == PREVIOUS_TAG:
        if tag := repository.previous_tag(tags):
            return repository.commit(f"refs/tags/{tag}")
        raise NoEarlierRelease(tags, is_first=not repository.other_tags())
    if ref != BASELINE_REF:
        return repository.commit(ref)
    if commit := own.spec.baseline and repository.last_change(own.spec.baseline):
        return commit
    raise GitError("`--base baseline` needs a baseline in git. Accept one, and commit it.")


def _open(
    commit: str, scratch: Path, own: Project, written: Sequence[Path], copier: Copier
) -> Base:
    repository = Repository.around(own.spec.folder)
    head, tree = repository.root, scratch / repository.root.name
    ours = [f for f in map(Path.resolve, written) if not own.spec.folder.is_relative_to(f)]
    try:
        sources = lay_out(repository, commit, tree, own.spec.untracked_paths, ours, copier)
        if not (spec := counterpart(own.path, head, tree)).exists():
            spec = _renamed_spec(sources, own) or spec
        baseline = own.given_baseline and counterpart(own.given_baseline, head, tree)
        project = Project.load(spec, baseline) if spec.exists() else None
        return Base(commit, spec.parent, sources, own, project)
    except GateError as error:
        fault = str(error).replace(f"{tree}/", "").splitlines()[-1]
        fault = f"the base {commit[:12]} can't be read: {fault}"
        return Base(commit, tree, Sources(str(tree), str(head), (), {}), own, None, fault)


def _renamed_spec(sources: Sources, own: Project) -> Path | None:
    """Of the specs that the change removes, the one that has the most of this one's cases."""
    matches = {}
    for name in sources.changed:
        if name.endswith((".yaml", ".yml", ".json")) and not Path(sources.head, name).exists():
            with suppress(GateError):
                earlier = Project.load(file := Path(sources.tree, name)).spec.cases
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
