"""Makes the Python of one checked-out commit, with uv or with the spec's own command."""

import platform
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from ...repo.compiled import has_sources
from ...repo.dependencies import Dependency
from ...system.modules import always_imported
from ...units import some
from . import extensions
from .extensions import Built
from .indexes import located
from .inventory import Inventory
from .layers import Draft, cached, python_in, state_of
from .needs import Needs, dependents, is_satisfied, pinned_to
from .tools import CannotBuild, Tools

PREFIX = "{prefix}"  # in the spec's command, the folder of an environment that it makes itself
_NO_SOLUTION = "No solution found"  # uv's words where the indexes answer, but have no such release
_ALWAYS_KEPT = {"torch", "numpy", "pytest"}  # the gate itself runs the base with these


@dataclass(frozen=True)
class Builder:
    commit: str
    tree: Path  # the root of the commit's files
    head: Path  # the root of the working tree
    inventory: Inventory  # of the user's Python
    tools: Tools
    tell: Callable[[str], None]  # says what takes long

    def with_packages(self, needs: Needs) -> Inventory:
        """Returns the inventory of a Python with the packages that the commit needs."""
        needs = replace(needs, wanted=(*needs.wanted, *self._uncapped(needs)))
        removable = self._removable(needs)
        if not needs.wanted and not self._unneeded(removable, self.inventory):
            return self.inventory
        texts = [self._text(one) for one in needs.wanted]
        texts += dependents(needs, self.inventory)
        pins = [f"{one.name}{one.requirement.specifier}" for one in needs.pins]
        # A release takes the place of a repository's commit, even under the same version.
        packages = self.inventory.packages
        named = [packages[one.name] for one in needs.wanted if one.name in packages]
        replaced = [package.name for package in named if "vcs_info" in package.origin]

        def make(prefix: Path) -> None:
            draft = Draft.start(prefix, self.inventory, replaced)
            if texts:
                self.tell(f"Installing {some(texts)} for {self.commit:.12} ...")
                self._install(draft, texts, pins)
            draft.finish(
                self._unneeded(removable, replace(self.inventory, packages=draft.packages()))
            )

        steady = [text.replace(str(self.tree), self.commit) for text in texts]
        places = repr(self.tools.indexes).replace(str(self.tree), self.commit)
        wishes = (steady, pins, sorted(removable), places)
        return Inventory.of(python_in(cached((state_of(self.inventory), wishes), make)))

    def with_extensions(self, projects: Sequence[Built], inventory: Inventory) -> Inventory:
        """Builds the commit's extensions, and returns the inventory of a Python that runs them."""
        wheels = []
        for project in projects:
            if not has_sources(map(str, (self.tree / project.folder).rglob("*"))):
                continue  # the change brings the project's first extension
            wheel = self._wheel(project, inventory)
            extensions.place_libraries(project, wheel, self.tree)
            if project.installed:
                wheels.append(str(wheel))
        installed = [project.installed.name for project in projects if project.installed]
        if not installed:
            return inventory

        def make(prefix: Path) -> None:
            draft = Draft.start(prefix, inventory, without=installed)
            if wheels:
                self.tools.uv(
                    draft.python, "pip", "install", "--no-deps", "--compile-bytecode", *wheels
                )
            draft.finish()

        return Inventory.of(python_in(cached((state_of(inventory), installed, wheels), make)))

    def by_commands(
        self, commands: Sequence[str], prefix: Path, needs: Needs, projects: Sequence[Built]
    ) -> Inventory:
        """Runs the spec's commands, and returns the inventory of the Python that they leave."""
        draft = None
        if not any(PREFIX in command for command in commands):
            installed = [project.installed.name for project in projects if project.installed]
            draft = Draft.start(prefix, self.inventory, without=installed)
        for command in commands:
            self.tell(f"Running `{command}` for {self.commit:.12} ...")
            words = [word.replace(PREFIX, str(prefix)) for word in shlex.split(command)]
            self.tools.run(python_in(prefix), words)
        if draft:
            after = replace(self.inventory, packages=draft.packages())
            draft.finish(self._unneeded(self._removable(needs), after))
        inventory = Inventory.of(python_in(prefix))
        for one in needs.wanted:
            if not is_satisfied(one, inventory.packages.get(one.name)):
                raise CannotBuild(f"`base_install` did not install `{one.text}`")
        for project in projects:
            self._check_built(project, inventory)
        return inventory

    def _check_built(self, project: Built, inventory: Inventory) -> None:
        """Raises `CannotBuild` if the spec's commands left the base without its libraries."""
        folder = self.tree / project.folder
        is_installed = project.installed and project.installed.name in inventory.packages
        has_libraries = is_installed or any(folder.rglob("*.so")) or any(folder.rglob("*.dylib"))
        if not has_libraries and has_sources(map(str, folder.rglob("*"))):
            raise CannotBuild("`base_install` built no library")

    def _wheel(self, project: Built, inventory: Inventory) -> Path:
        def make(target: Path) -> None:
            self.tell(f"Building the extensions of {self.commit:.12} ...")
            draft = Draft.start(target / "builder", inventory)
            required = extensions.build_requirements(self.tree / project.folder, inventory)
            if not all(is_satisfied(one, inventory.packages.get(one.name)) for one in required):
                self._install(draft, [one.text for one in required], [])
            draft.finish()
            extensions.build_wheel(project, self.tree, draft.python, target, self.tools)

        # By versions alone, so that it outlasts each install of the working tree's project.
        versions = sorted((name, package.label) for name, package in inventory.packages.items())
        wishes = (inventory.version, platform.platform(), versions, self.commit, project.folder)
        return next(cached(wishes, make).glob("*.whl"))

    def _install(self, draft: Draft, texts: Sequence[str], pins: Sequence[str]) -> None:
        """Installs requirements with uv. Its files may hold credentials, so they don't stay."""
        requirements, constraints = draft.prefix / "wanted.txt", draft.prefix / "pins.txt"
        try:
            for file, lines in ((requirements, texts), (constraints, pins)):
                file.touch(0o600)
                file.write_text("\n".join(lines), encoding="utf-8")
            files = (f"--requirement={requirements}", f"--constraint={constraints}")
            # Without bytecode, the base would load more slowly than the working tree.
            self.tools.uv(draft.python, "pip", "install", "--compile-bytecode", *files)
        finally:
            requirements.unlink(missing_ok=True)
            constraints.unlink(missing_ok=True)

    def _uncapped(self, needs: Needs) -> list[Dependency]:
        """Pins each package whose newest release the base admits, and the change rules out."""
        if not needs.capped:
            return []
        known = [one.requirement for one in needs.declared if one.is_main]
        staying = self._staying(needs)
        for name in staying.needed_by(known) & staying.packages.keys():
            requirements = staying.packages[name].requirements
            known += [one for one in requirements if staying.holds(one.marker)]
        found = []
        for cap in needs.capped:
            bounds = [one for one in map(Dependency, known) if one.name == cap.name]
            newest = self._newest(bounds) if bounds else None
            if newest and not cap.requirement.specifier.contains(newest, prereleases=True):
                found.append(pinned_to(cap, newest))
        return found

    def _staying(self, needs: Needs) -> Inventory:
        """Leaves out the packages that move, as what their new versions need is not the base's."""
        moved = {one.name for one in needs.wanted}
        packages = {name: one for name, one in self.inventory.packages.items() if name not in moved}
        return replace(self.inventory, packages=packages)

    def _newest(self, bounds: Sequence[Dependency]) -> str | None:
        """Returns the newest release within the bounds, or None if the indexes have none."""
        file = self.tree.with_name("newest.in")
        file.write_text("\n".join(f"{one.name}{one.requirement.specifier}" for one in bounds))
        options = ("--no-deps", "--no-header", "--no-annotate", str(file))
        try:
            answer = replace(self.tools, show=None).uv(
                self.inventory.executable, "pip", "compile", *options
            )
        except CannotBuild as error:
            if _NO_SOLUTION not in str(error):
                raise
            return None
        return answer.partition("==")[2].strip() or None

    def _removable(self, needs: Needs) -> set[str]:
        """Returns the packages that only the change brings, and that the base's code can lack."""
        inventory = self.inventory
        brought = inventory.needed_by(one.requirement for one in needs.added)
        if not brought:
            return set()
        own = [one.requirement for one in needs.declared]
        brought -= self._staying(needs).needed_by([*own, *map(Requirement, _ALWAYS_KEPT)])
        modules = {
            name: {re.split("[./]", file)[0] for file in inventory.packages[name].files}
            for name in brought & inventory.packages.keys()
        }
        imported = always_imported(self.tree, set().union(*modules.values()))
        return {name for name, own_modules in modules.items() if not own_modules & imported}

    def _unneeded(self, removable: set[str], inventory: Inventory) -> set[str]:
        """Returns those of the removable packages that no other package needs."""
        if not removable:
            return set()
        others = inventory.packages.keys() - removable
        return removable - inventory.needed_by(map(Requirement, others))

    def _text(self, dependency: Dependency) -> str:
        """Spells a requirement for uv. A path is the base's, if the base has it."""
        url = dependency.requirement.url
        if not url:
            return dependency.text
        beside = Path(dependency.file).parent
        place = located(url, self.tree / beside, self.tree, self.head / beside, self.head)
        place = place if "://" in place else Path(place).as_uri()
        return dependency.text.replace(url, place)
