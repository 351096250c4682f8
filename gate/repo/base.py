"""Checks out the base: the commit that a run compares the working tree with.

A case's "twin" is the same case in the base's spec, and a "duel" times one against the other.
A "loosening" is an edit of the spec or baseline that makes the gate easier to pass.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..errors import GateError, GitError
from ..globs import is_selected
from ..judge import loosening
from ..protocol import Sources
from ..records import ACCEPTED_FOLDER, BASELINE_REF, PREVIOUS_TAG, Case, Duel, Gap, Loosening
from ..spec.matching import counterparts, on_equal_terms
from ..store.accepted import marks_in
from ..store.project import Project
from ..system.files import scratch_folder
from .copying import Copier
from .git import SHORT_HASH, Repository
from .history import last_accepted
from .installed import SourceTree
from .tree import counterpart, lay_out

# These decide the installed packages.
_DEPENDENCY_FILES = (
    *("*requirements*.txt", "*requirements*.in", "*constraints*.txt", "environment*.y*ml"),
    *("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "pixi.toml", ".python-version"),
    *("*.lock", "pylock*.toml", "conda*.y*ml", "Dockerfile*", "*.Dockerfile"),
)


@dataclass(frozen=True)
class Side:
    """A case as one tree has it."""

    case: Case
    folder: Path  # the folder of that tree's spec
    code: SourceTree
    sources: Sources | None = None  # how the two trees differ, where there are two
    python: str | None = None  # with what that tree asks for, if the user's lacks it


@dataclass(frozen=True)
class Base:
    """One checked-out commit, beside the working tree."""

    commit: str
    folder: Path  # the folder of the base's spec
    sources: Sources
    own: Project  # the working tree's spec and baseline
    project: Project | None  # the base's spec and baseline
    fault: str = ""  # why it has no project, unless the spec is simply new

    def twin(self, case: Case) -> Case | None:
        return self._cases.get(case.id)

    def side(self, case: Case) -> tuple[Side | None, Duel]:
        """Returns the base's side of a case, if any, and what is known of the duel beforehand."""
        twin = self.twin(case)
        if not self.project or not twin or twin.skip:
            cause = "the base skips it" if twin else "the case is new since the base"
            gap = Gap(self.fault or cause, is_expected=not self.fault)
            return None, Duel(commit=self.commit, marks=self.marks, no_base=gap)
        side = Side(on_equal_terms(twin, case), self.folder, self._code, self.sources)
        duel = Duel(
            commit=self.commit,
            unseen=tuple(name for name in self.sources.changed if is_dependency(name)),
            marks=(*self.marks, *(m for row in self.project.rows(twin.id) for m in row.marks)),
            former_id="" if twin.id == case.id else twin.id,
        )
        return side, duel

    def loosened(self, only: tuple[str, ...]) -> list[Loosening]:
        """Lists the loosenings since the base, of the cases that `only` selects and the suite."""
        before, own = self.project, self.own
        if not before:
            return []
        selected = {case.id for case in own.spec.select(only)}
        successors = {old.id: new for new in own.spec.cases if (old := self.twin(new))}
        found = []
        for old in before.spec.select(only):
            new = successors.get(old.id)
            named = new or old
            messages = _case_loosenings(before, old, own, new, selected)
            found += [Loosening(named.id, named.name, text) for text in dict.fromkeys(messages)]
        return [*found, *_suite_loosenings(before, own)]

    @cached_property
    def marks(self) -> tuple[str, ...]:
        """The marks of the accepted changes that the base has, which have therefore lapsed."""
        head, tree = Path(self.sources.head), Path(self.sources.tree)
        same_folder = counterpart(self.own.spec.folder, head, tree)  # unless the spec has moved
        return tuple(sorted(marks_in(self.folder) | marks_in(same_folder)))

    @cached_property
    def _code(self) -> SourceTree:
        return SourceTree.under(Path(self.sources.tree))

    @cached_property
    def _cases(self) -> dict[str, Case]:
        return counterparts(self.own.spec.cases, self.project.spec.cases if self.project else ())


@dataclass(frozen=True)
class Bases:
    """The base of each case. With `--base baseline`, that is the last commit to change its rows."""

    usual: Base
    by_case: dict[str, Base]
    note: str = ""  # why the usual one is not the commit that was named

    def of(self, case: Case) -> Base:
        return self.by_case.get(case.id, self.usual)


class NoEarlierRelease(GitError):
    """The base was to be the previous release, and no tag is one."""

    def __init__(self, like: str, *, is_first: bool) -> None:
        super().__init__(f"there is no earlier release tag that matches `{like}`.")
        self.is_first = is_first  # there is no other tag at all


@contextmanager
def check_out(ref: str, own: Project, written: Sequence[Path], tags: str = "*") -> Iterator[Bases]:
    """Checks out the commits that `ref` stands for, in scratch folders that last for the block.

    `written` are the folders that the run writes to, and `tags` is a glob of the release tags.
    """
    repository = Repository.around(own.spec.folder)
    named = _find_commit(repository, ref, own, tags)
    usual = repository.branch_point(ref, named)  # or others' later commits would count as ours
    note = ""
    if usual != named:
        note = f"`{ref}` has moved on, so the base is the merge base, {usual[:SHORT_HASH]}."
    commit_by_case = last_accepted(own.spec) if ref == BASELINE_REF else {}
    with scratch_folder() as scratch, ExitStack() as stack:
        bases = {}
        for commit in {usual, *commit_by_case.values()}:
            copier = stack.enter_context(closing(Copier()))
            bases[commit] = _open(commit, scratch / commit[:SHORT_HASH], own, written, copier)
        by_case = {case_id: bases[commit] for case_id, commit in commit_by_case.items()}
        yield Bases(bases[usual], by_case, note)


def _find_commit(repository: Repository, ref: str, own: Project, tags: str) -> str:
    if ref == PREVIOUS_TAG:
        if tag := repository.previous_tag(tags):
            return repository.commit(f"refs/tags/{tag}")
        raise NoEarlierRelease(tags, is_first=not repository.other_tags())
    if ref != BASELINE_REF:
        return repository.commit(ref)
    baseline, accepted = own.spec.baseline, own.spec.folder / ACCEPTED_FOLDER
    if baseline and (commit := repository.last_change(baseline, accepted)):
        return commit
    raise GitError("`--base baseline` needs a baseline in git. Accept one, and commit it.")


def _open(
    commit: str, scratch: Path, own: Project, written: Sequence[Path], copier: Copier
) -> Base:
    """Writes a commit's files and loads its spec. A failure is kept as the base's `fault`."""
    repository = Repository.around(own.spec.folder)
    head = repository.root
    tree = scratch / head.name
    resolved = [folder.resolve() for folder in written]
    outputs = [folder for folder in resolved if not own.spec.folder.is_relative_to(folder)]
    try:
        sources = lay_out(repository, commit, tree, own.spec.untracked_paths, outputs, copier)
        spec = counterpart(own.path, head, tree)
        if not spec.exists() and not own.text:
            spec = _renamed_spec(sources, own) or spec
        baseline = counterpart(own.given_baseline, head, tree) if own.given_baseline else None
        project = Project.load(spec, baseline, own.text) if own.text or spec.exists() else None
        return Base(commit, spec.parent, sources, own, project)
    except GateError as error:
        cause = str(error).replace(f"{tree}/", "").splitlines()[-1]
        fault = f"the base {commit[:SHORT_HASH]} can't be read: {cause}"
        return Base(commit, tree, Sources(str(tree), str(head), (), {}), own, None, fault)


def _renamed_spec(sources: Sources, own: Project) -> Path | None:
    """Returns the spec that the change removes and that has the most of this spec's cases."""
    best = None
    most_shared = 0
    for name in sources.changed:
        if name.endswith((".yaml", ".yml", ".json")) and not Path(sources.head, name).exists():
            file = Path(sources.tree, name)
            with suppress(GateError):  # it is no spec
                shared = len(counterparts(own.spec.cases, Project.load(file).spec.cases))
                if shared > most_shared:
                    best, most_shared = file, shared
    return best


def is_dependency(name: str) -> bool:
    path = PurePosixPath(name)
    return is_selected(_DEPENDENCY_FILES, path.name) or path.parent.name == "requirements"


def _suite_loosenings(before: Project, own: Project) -> Iterator[Loosening]:
    old, new = before.spec, own.spec
    if (new.geomean_speedup or 0) < (old.geomean_speedup or 0):
        message = loosening.moved("geomean_speedup", old.geomean_speedup, new.geomean_speedup)
        yield Loosening("", "geomean_speedup", message)
    if (new.coverage or 0) < (old.coverage or 0):
        yield Loosening("", "coverage", loosening.moved("coverage", old.coverage, new.coverage))
    if set(new.untracked) - set(old.untracked):
        yield Loosening("", "untracked", loosening.moved("untracked", old.untracked, new.untracked))
    if new.base_install and new.base_install != old.base_install:
        message = loosening.moved("base_install", old.base_install, new.base_install)
        yield Loosening("", "base_install", message)


def _case_loosenings(
    before: Project, old: Case, own: Project, new: Case | None, selected: set[str]
) -> Iterator[str]:
    yield from loosening.in_spec(old, new)
    if not new or new.skip or old.skip:
        return
    if new.id not in selected:
        yield "this run no longer selects it"
    yield from loosening.in_baseline(new, before.rows(old.id), own.rows(new.id))
    accepted = before.acceptances(old.id), own.acceptances(new.id)
    yield from loosening.in_acceptances(*accepted, has_rows=bool(own.rows(new.id)))
    if before.stored_outputs(old.id) not in (None, own.stored_outputs(new.id)):
        yield "its stored outputs were replaced"
