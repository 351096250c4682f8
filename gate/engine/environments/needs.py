"""Works out which packages the base would have had otherwise, from both trees' declarations.

A dependency is *gone* if only the base declares it, and *new* if only the working tree does.
Nothing says which of a project's files the user installs from. So the main files count always, and
any other counts if the installed packages fit it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from ...records import Gap
from ...repo.dependencies import Declared, Dependency
from ...repo.dependencies.requirements import ARCHIVE, WORKFLOW
from .inventory import Inventory, Package

_GATE = "torchgate"  # both sides run under this very release, whichever they name
_CAPS = ("<", "<=", "==", "===", "~=", "!=")  # the operators that can rule out a newer release


@dataclass(frozen=True)
class Needs:
    """How the base's packages differ from those that are installed."""

    wanted: tuple[Dependency, ...] = ()  # what the installed packages don't satisfy
    pins: tuple[Dependency, ...] = ()  # the base's versions of whatever those bring along
    capped: tuple[Dependency, ...] = ()  # new limits, without which the base may have had newer
    added: tuple[Dependency, ...] = ()  # installed, though the base names no such package
    declared: tuple[Dependency, ...] = ()  # all that the base declares for this Python
    stale: Gap | None = None  # the working tree's own requirements aren't what is installed


def differ(before: Declared, now: Declared) -> bool:
    """Tells whether two trees declare other dependencies, for any Python."""
    return Counter(map(_full_key, before.dependencies)) != Counter(map(_full_key, now.dependencies))


def find_needs(before: Declared, now: Declared, inventory: Inventory) -> Needs:
    old, own = _applicable(before, inventory), _applicable(now, inventory)
    gone, new = _only_in(old, own), _only_in(own, old)
    unmet = [one for one in new if not is_satisfied(one, inventory.packages.get(one.name))]
    unused_files = {(one.name, one.file) for one in unmet}
    gone = [one for one in gone if one.is_main or (one.name, one.file) not in unused_files]

    wanted = []
    for name, of_name in _by_name(gone).items():
        wanted += _wanted(of_name, old, own, inventory.packages.get(name), inventory)
    met = [one for one in new if one.is_main and one not in unmet]
    pinned = {one.name for one in (*wanted, *old) if one.pin or one.requirement.url}
    wanted_names = {one.name for one in wanted}
    old_names = {one.name for one in old}
    old_files = {one.file for one in old}
    capped = [
        one
        for one in met
        if one.name not in pinned | wanted_names
        and (one.name in old_names or one.file in old_files)
        and any(clause.operator in _CAPS for clause in one.requirement.specifier)
        and not _goes_with_torch(inventory.packages[one.name])
    ]
    absent = [one for one in old if one.is_main and one.name not in inventory.packages]
    # A base that declares nothing doesn't say what it lacks either.
    has_main = any(one.is_main for one in old)
    return Needs(
        wanted=tuple(wanted),
        pins=tuple(one for one in absent if not one.requirement.url),
        capped=tuple(capped),
        added=tuple(one for one in met if has_main and _is_addition(one, old)),
        declared=tuple(old),
        stale=next(_stale(unmet, own, inventory), None),
    )


def is_satisfied(dependency: Dependency, package: Package | None) -> bool:
    if not package:
        return False
    url = unquote(dependency.requirement.url or "")
    if not url:
        return _admits(dependency.requirement, package.version)
    if url.startswith("git+"):
        revision = urlsplit(url).path.partition("@")[2]
        source = package.origin.get("vcs_info", {})
        is_commit = source.get("commit_id", "").startswith(revision)
        return bool(source) and (is_commit or source.get("requested_revision") == revision)
    if archive := ARCHIVE.search(url):
        return _admits(Requirement(f"{package.name}=={archive['version']}"), package.version)
    return unquote(package.origin.get("url", "")).endswith(url.partition("#")[0].lstrip("./"))


def dependents(needs: Needs, inventory: Inventory) -> list[str]:
    """Lists the base's installed packages that may not work with the versions that it wants.

    These have to move too, as torchvision does with torch.
    """
    wanted = {one.name: one for one in needs.wanted}
    in_use = inventory.needed_by(one.requirement for one in needs.declared)
    found = []
    for name in sorted(in_use & inventory.packages.keys() - wanted.keys()):
        for requirement in inventory.packages[name].requirements:
            other = wanted.get(Dependency(requirement).name)
            is_bound = other and requirement.specifier and inventory.holds(requirement.marker)
            if other and is_bound and not (other.pin and _admits(requirement, other.pin)):
                found.append(name)
    return found


def _wanted(
    gone: list[Dependency],
    old: Sequence[Dependency],
    own: Sequence[Dependency],
    package: Package | None,
    inventory: Inventory,
) -> list[Dependency]:
    """Returns what the base asks of one package, or nothing if the installed one will do."""
    name = gone[0].name
    if not package:
        was_installed = any(_was_installed(one, own, inventory) for one in gone)
        return gone if was_installed else []
    kept = [one for one in old if one.name == name and one.is_main and one not in gone]
    kept = [one for one in kept if is_satisfied(one, package)]
    if any(one.is_main and one.pin for one in (*gone, *kept)):
        gone = [one for one in gone if one.is_main]
    own_extras = {extra for one in own if one.name == name for extra in one.requirement.extras}
    # A version doesn't tell a release from the archive or commit that the working tree names.
    has_other_source = any(one.name == name and one.is_main and one.requirement.url for one in own)
    is_other = "vcs_info" in package.origin and has_other_source
    for one in gone:
        has_extras = one.requirement.extras <= own_extras
        if (
            not is_satisfied(one, package)
            or not has_extras
            or (is_other and not one.requirement.url)
        ):
            return [*gone, *(one for one in kept if not one.pin and not one.requirement.url)]
    return []


def _was_installed(gone: Dependency, own: Sequence[Dependency], inventory: Inventory) -> bool:
    """Tells whether a package that isn't installed would be, had the change not dropped it."""
    if gone.is_constraint or any(one.name == gone.name and not one.is_constraint for one in own):
        return False
    beside = [one for one in own if (one.file, one.group) == (gone.file, gone.group)]
    is_in_use = bool(beside) and all(one.name in inventory.packages for one in beside)
    return gone.is_main or is_in_use


def _goes_with_torch(package: Package) -> bool:
    """Tells whether a package is torch, or needs one release of it.

    A project that leaves those free runs on the torch that its user chose, and not on the newest.
    """
    needed = map(Dependency, package.requirements)
    return package.name == "torch" or any(one.name == "torch" and one.pin for one in needed)


def _is_addition(new: Dependency, old: Sequence[Dependency]) -> bool:
    """Tells whether the change brings a package, or an extra of one, that the base lacks."""
    before = [one for one in old if one.name == new.name]
    extras = {extra for one in before for extra in one.requirement.extras}
    return not new.is_constraint and not (before and new.requirement.extras <= extras)


def _stale(
    unmet: Sequence[Dependency], own: Sequence[Dependency], inventory: Inventory
) -> Iterator[Gap]:
    """Yields a gap for each new dependency that should be installed, and isn't."""
    remedy = "Install this tree's requirements before the gate runs."
    for one in unmet:
        asks = f"`{one.file}` asks for `{one.text}`"
        package = inventory.packages.get(one.name)
        if not package:
            if one.is_main and not one.is_constraint and not one.group:
                yield Gap(f"{asks}, which is not installed", remedy)
            continue
        if one.group == WORKFLOW:  # the pin may be for another job
            continue
        pins = [other for other in own if other.name == one.name and other.pin]
        if one.is_main or not any(is_satisfied(pin, package) for pin in pins):
            yield Gap(f"{asks}, but {package.label} is installed", remedy)


def _applicable(declared: Declared, inventory: Inventory) -> list[Dependency]:
    """Lists the dependencies whose markers hold, with one version of a package for each lock."""
    found = []
    locked: dict[tuple[str, str], list[Dependency]] = defaultdict(list)
    for one in declared.dependencies:
        if one.name == _GATE or not inventory.holds(one.requirement.marker):
            continue
        if one.index and one.pin:
            locked[one.file, one.name].append(one)
        else:
            found.append(one)
    for (_, name), choices in locked.items():
        found.append(_nearest(choices, inventory.packages.get(name)))
    return found


def _nearest(choices: list[Dependency], package: Package | None) -> Dependency:
    """Picks among a lock's builds, such as torch's for the CPU and CUDA, by what is installed."""
    installed = package.version if package else ""

    def nearness(one: Dependency) -> tuple[bool, bool]:
        pin = one.pin or ""
        return pin == installed, pin.partition("+")[2] == installed.partition("+")[2]

    return max(choices, key=nearness)


def _only_in(these: Sequence[Dependency], others: Sequence[Dependency]) -> list[Dependency]:
    """Lists the dependencies without an equal among the others, in whichever file."""
    unmatched = Counter((other.text, other.is_main) for other in others)
    in_place = {(other.text, other.file, other.group) for other in others}
    found = []
    # Those that stayed in place are matched first, so that the file which changed gets named.
    for one in sorted(these, key=lambda one: (one.text, one.file, one.group) not in in_place):
        unmatched[one.text, one.is_main] -= 1
        if unmatched[one.text, one.is_main] < 0:
            found.append(one)
    return found


def _by_name(dependencies: Iterable[Dependency]) -> dict[str, list[Dependency]]:
    by_name = defaultdict(list)
    for one in dependencies:
        by_name[one.name].append(one)
    return by_name


def _full_key(dependency: Dependency) -> tuple[str, str, bool]:
    return dependency.text, str(dependency.requirement.marker), dependency.is_main


def _admits(requirement: Requirement, version: str) -> bool:
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return not requirement.specifier


def pinned_to(dependency: Dependency, version: str) -> Dependency:
    return replace(dependency, requirement=Requirement(f"{dependency.name}=={version}"))
