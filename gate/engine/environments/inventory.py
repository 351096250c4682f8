"""Finds what a Python has installed, without importing any of it, and with no need of pip."""

import csv
import json
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...records import Upgrade
from ...repo.dependencies import Dependency
from ...repo.dependencies.declared import parse_all
from ..workers.environment import ANSWER_SECONDS, variables_for

_QUESTION = """
import json, platform, site, sys
sites = site.getsitepackages() + ([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])
print(json.dumps([sys.executable, sys.prefix, platform.python_version(), sys.path, sites]))
"""


@dataclass(frozen=True)
class Package:
    """An installed distribution."""

    name: str
    version: str
    info: Path  # its `.dist-info` or `.egg-info`

    @cached_property
    def requirements(self) -> list[Requirement]:
        entries = parse_all(PathDistribution(self.info).requires or ())
        return [entry.requirement for entry in entries if isinstance(entry, Dependency)]

    @property
    def extras(self) -> list[str]:
        return PathDistribution(self.info).metadata.get_all("Provides-Extra") or []

    @cached_property
    def files(self) -> list[str]:
        """Its files within site-packages. Without a record of them, its top-level names."""
        distribution = PathDistribution(self.info)
        if record := distribution.read_text("RECORD"):
            names = [row[0] for row in csv.reader(record.splitlines()) if row]
        else:
            tops = (distribution.read_text("top_level.txt") or self.name.replace("-", "_")).split()
            names = [*tops, *(f"{top}.py" for top in tops)]
        inside = [name for name in names if not name.startswith(("/", ".."))]
        return [self.info.name, *inside]

    @cached_property
    def origin(self) -> dict[str, Any]:
        """Its `direct_url.json`, which is empty for a package from an index."""
        origin: dict[str, Any] = json.loads(
            PathDistribution(self.info).read_text("direct_url.json") or "{}"
        )
        return origin

    @property
    def label(self) -> str:
        """Its version, with the commit if it came from a repository."""
        commit = self.origin.get("vcs_info", {}).get("commit_id")
        return f"{self.version} ({commit:.7})" if commit else self.version


@dataclass(frozen=True)
class Inventory:
    executable: str
    prefix: Path
    version: str
    path: tuple[Path, ...]  # its `sys.path`
    sites: tuple[Path, ...]  # the entries of that which hold packages, in order
    own_sites: tuple[Path, ...]  # those whose `.pth` files it runs
    packages: dict[str, Package]

    @classmethod
    def of(cls, python: str) -> "Inventory":
        """Asks a Python where it imports from. Raises OSError if that gives no answer."""
        try:
            answer = subprocess.run(
                [python, "-c", _QUESTION],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=True,
                cwd="/",
                env=variables_for(threads=1),
                timeout=ANSWER_SECONDS,
            )
            executable, prefix, version, entries, own = json.loads(answer.stdout.splitlines()[-1])
        except (subprocess.SubprocessError, ValueError, IndexError) as error:
            raise OSError(f"{python} does not work as a Python") from error
        path = tuple(dict.fromkeys(Path(entry) for entry in entries if entry))
        own_sites = tuple(entry for entry in path if str(entry) in own and entry.is_dir())
        sites = tuple(e for e in path if e in own_sites or any(e.glob("*.dist-info")))
        packages = {p.name: p for site in reversed(sites) for p in packages_in(site)}
        return cls(executable, Path(prefix), version, path, sites, own_sites, packages)

    def label(self, name: str) -> str:
        """Returns a package's version, or "" if it isn't installed."""
        return self.packages[name].label if name in self.packages else ""

    def holds(self, marker: Marker | None, extra: str = "") -> bool:
        """Tells whether a requirement's marker is true of this Python."""
        facts = {
            "python_full_version": self.version,
            "python_version": ".".join(self.version.split(".")[:2]),
            "extra": extra,
        }
        try:
            return marker is None or marker.evaluate(facts)
        except (ValueError, KeyError):  # such as a kernel's release that is no version
            return True

    def needed_by(self, requirements: Iterable[Requirement]) -> set[str]:
        """Returns the names in these requirements, and of all that their packages need in turn."""
        seen: set[tuple[str, str]] = set()
        pending = list(requirements)
        while pending:
            requirement = pending.pop()
            name = canonicalize_name(requirement.name)
            for extra in ("", *requirement.extras):
                if (name, extra) not in seen and (package := self.packages.get(name)):
                    pending += [r for r in package.requirements if self.holds(r.marker, extra)]
                seen.add((name, extra))
        return {name for name, _ in seen}


def upgrades_between(old: Inventory, new: Inventory) -> list[Upgrade]:
    names = sorted({*old.packages, *new.packages})
    upgrades = (Upgrade(name, old.label(name), new.label(name)) for name in names)
    return [upgrade for upgrade in upgrades if upgrade.before != upgrade.now]


def packages_in(site: Path) -> Iterator[Package]:
    for info in sorted(site.glob("*.*-info")):
        if info.suffix in (".dist-info", ".egg-info"):
            name, _, rest = info.stem.partition("-")
            # A version in the name saves reading the metadata, which can be long.
            version = rest.partition("-")[0] if info.suffix == ".egg-info" else rest
            if not version[:1].isdigit():
                metadata = PathDistribution(info).metadata
                if "Name" not in metadata or "Version" not in metadata:
                    continue
                name, version = metadata["Name"], metadata["Version"]
            if name[0].isalnum():  # pip leaves a `~` on what it failed to remove
                yield Package(canonicalize_name(name), version, info)
