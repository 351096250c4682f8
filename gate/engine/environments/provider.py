"""Gives a checked-out commit's side of a case the Python that this commit asks for.

The *base* is that commit. Where its Python can't be had, the side is replaced by a `Gap`.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ...errors import FileAccessError
from ...records import Case, Duel, Gap, Upgrade
from ...repo import compiled
from ...repo.base import Base, Side, is_dependency
from ...repo.dependencies import Declared, changed_recipes, may_declare, read_declared
from ...repo.dependencies.declared import IndexOption
from ...repo.git import Repository
from ...report.console import Console
from ...units import some
from ..plan import Options
from ..workers.environment import python_for
from .builder import Builder
from .extensions import Built, built_projects, outdated
from .indexes import indexes_for, located
from .inventory import Inventory, upgrades_between
from .layers import python_in
from .needs import Needs, differ, find_needs
from .tools import CannotBuild, Tools

_REMEDY = "Give the spec a `base_install` command, or name a ready Python with `--base-python`."
_DEFAULT_INDEX = "pypi.org/simple"  # a lock's word for whichever index is configured


@dataclass(frozen=True)
class _Change:
    """What a change does to the project's dependencies and compiled sources."""

    before: Declared
    now: Declared
    unreadable: tuple[str, ...]  # the files that may move a version, without saying which
    compiled: tuple[str, ...]

    @property
    def is_empty(self) -> bool:
        return not (self.unreadable or self.compiled or differ(self.before, self.now))


@dataclass(frozen=True)
class _Outcome:
    python: str | None = None  # unless the user's own will do
    upgrades: tuple[Upgrade, ...] = ()
    rebuilt: tuple[str, ...] = ()
    gap: Gap | None = None


class Environments:
    """Provides each base's Python once for each of the user's.

    With `is_lenient`, what can't be told from the files runs on the installed packages.
    """

    def __init__(self, options: Options, console: Console, *, is_lenient: bool = False) -> None:
        self._options = options
        self._console = console
        self._is_lenient = is_lenient
        self._outcomes: dict[tuple[str, str], _Outcome] = {}  # by the base's tree and the Python

    def side(self, base: Base, case: Case) -> tuple[Side | None, Duel]:
        """Returns the base's side of a case, if any, and what is known of the duel beforehand."""
        side, duel = base.side(case)
        device, folder, options = case.device, base.own.spec.folder, self._options
        python = python_for(device, folder, options.python)
        is_named = device.base_python or (options.base_python and not device.python)
        if not side or case.skip or is_named:
            return side, duel
        key = (base.sources.tree, python)
        if key not in self._outcomes:
            self._outcomes[key] = self._provide(base, python)
        outcome = self._outcomes[key]
        if outcome.gap:
            return None, replace(duel, no_base=outcome.gap)
        has_other_edits = any(
            name not in outcome.rebuilt and not _is_inert(name, base)
            for name in base.sources.changed
        )
        duel = replace(
            duel,
            upgrades=outcome.upgrades,
            rebuilt=outcome.rebuilt,
            has_other_edits=has_other_edits,
        )
        return replace(side, python=outcome.python), duel

    def _provide(self, base: Base, python: str) -> _Outcome:
        change = _read_change(base)
        if change.is_empty:
            return _Outcome()
        try:
            inventory = Inventory.of(python)
        except OSError as error:
            return _Outcome(gap=Gap(f"its packages can't be listed: {error}"))
        needs = find_needs(change.before, change.now, inventory)
        head = Path(base.sources.head)
        near = [base.own.spec.folder, *(head / name for name in change.compiled)]
        libraries = compiled.built_libraries(Repository(head))
        projects = built_projects(head, libraries, near, inventory)

        commands = base.own.spec.base_install
        unbuildable = None
        if change.unreadable and not commands:
            cause = f"the base's environment can't be made from {some(change.unreadable)}"
            unbuildable = Gap(f"{cause}, which the change edits", _REMEDY)
        gap = needs.stale or outdated(projects, change.compiled, head) or unbuildable
        if gap and not self._is_lenient:
            return _Outcome(gap=gap)

        builder = self._builder(base, change.before, needs, inventory)
        files = [one.file for one in (*needs.wanted, *needs.capped, *needs.added)]
        files += change.unreadable
        try:
            if commands and (files or (projects and change.compiled)):
                files += change.compiled
                projects = projects if change.compiled else []
                prefix = Path(tempfile.mkdtemp(dir=builder.tree.parent), "environment")
                made = builder.by_commands(commands, prefix, needs, projects)
            else:
                made = builder.with_packages(needs)
                # An extension only works with the torch that it was built against.
                has_other_torch = made.label("torch") != inventory.label("torch")
                if projects and (change.compiled or has_other_torch):
                    files = list(change.compiled) or files
                    made = builder.with_extensions(projects, made)
        except (CannotBuild, FileAccessError, OSError) as error:
            reason = str(error).replace(f"{builder.tree}/", "").rstrip(".")
            cause = f"what the base's {some(files)} asks for can't be built: {reason}"
            return _Outcome(gap=Gap(cause, _REMEDY))
        return _Outcome(
            python=None if made is inventory else python_in(made.prefix),
            upgrades=_upgrades(made, inventory, needs, projects),
            rebuilt=change.compiled if projects else (),
        )

    def _builder(self, base: Base, before: Declared, needs: Needs, inventory: Inventory) -> Builder:
        tree, head = Path(base.sources.tree), Path(base.sources.head)
        options = list(_index_options(before, needs, tree, head))
        places = {
            located(one.index, (tree / one.file).parent, (head / one.file).parent)
            for one in (*needs.wanted, *needs.pins)
            if one.index and _DEFAULT_INDEX not in one.index
        }
        # A lock names a plain folder of wheels as it does an index.
        folders = {place for place in places if any(Path(place).glob("*.whl"))}
        options += [IndexOption("find-links", folder) for folder in sorted(folders)]
        indexes = indexes_for(inventory, options, sorted(places - folders))
        tools = Tools(base.folder, indexes, self._console.relay)
        return Builder(base.commit, tree, head, inventory, tools, self._console.tell)


def _read_change(base: Base) -> _Change:
    sources = base.sources
    tree, head = Path(sources.tree), Path(sources.head)
    spec_folder = PurePosixPath(base.own.spec.folder.relative_to(head))
    unreadable = changed_recipes(tree, head, sources.changed, spec_folder)
    before = now = Declared((), {}, {})
    if any(map(may_declare, sources.changed)):
        names = {*Repository(head).files(), *sources.changed}
        before = read_declared(tree, names, spec_folder)
        now = read_declared(head, names, spec_folder)
        # What only the working tree has is installed, and takes nothing from the base.
        kept = set().union(*now.unreadable.values())
        unreadable += [name for name, texts in before.unreadable.items() if texts - kept]
        unreadable += [
            name
            for name, texts in now.unreadable.items()
            if name in before.unreadable
            and texts - before.unreadable[name]
            and name not in unreadable
        ]
    return _Change(before, now, tuple(unreadable), sources.compiled)


def _index_options(before: Declared, needs: Needs, tree: Path, head: Path) -> Iterator[IndexOption]:
    """Yields the options of the base's files that are in use, with their paths made absolute."""
    in_use = {one.file for one in needs.declared if one.is_main or one in needs.wanted}
    for name, options in before.index_options.items():
        declares_nothing = all(one.file != name for one in before.dependencies)
        if name not in in_use and not declares_nothing:
            continue
        beside = Path(name).parent
        for option in options:
            is_place = option.name not in ("no-index", "trusted-host")
            place = located(option.value, tree / beside, tree, head / beside, head)
            yield replace(option, value=place) if is_place else option


def _upgrades(
    old: Inventory, new: Inventory, needs: Needs, projects: Sequence[Built]
) -> tuple[Upgrade, ...]:
    """Lists the packages that differ, with those first that the project itself asks for."""
    own = {project.installed.name for project in projects if project.installed}
    direct = {one.name for one in needs.declared if not one.is_constraint}
    upgrades = [upgrade for upgrade in upgrades_between(old, new) if upgrade.name not in own]
    return tuple(sorted(upgrades, key=lambda upgrade: upgrade.name not in direct))


def _is_inert(name: str, base: Base) -> bool:
    """Tells whether a changed file can only reach a model through the installed packages."""
    file = Path(base.sources.head, name)
    baseline = base.own.spec.baseline
    is_baseline = baseline is not None and file == baseline.resolve()
    return is_baseline or file.suffix in (".md", ".rst", ".whl") or is_dependency(name)
