"""Reads the versions in lock files.

Most list the packages of every group and platform, so an entry only counts as a constraint.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs

from ...system.text import parse_toml
from .declared import Dependency, Entry, IndexOption, parse_all


def read_uv_lock(text: str) -> Iterator[Entry]:
    for package in parse_toml(text).get("package", ()):
        source = package.get("source", {})
        marker = " or ".join(f"({one})" for one in package.get("resolution-markers", ()))
        if "registry" in source:
            yield from _locked(package, marker, index=source["registry"])
        elif "git" in source:
            address, _, commit = source["git"].partition("#")
            repository, _, query = address.partition("?")
            [folder] = parse_qs(query).get("subdirectory", [None])
            yield from _locked(package, marker, url=_git_url(repository, commit, folder))
        elif url := source.get("url") or source.get("path"):
            yield from _locked(package, marker, url=url)


def read_poetry_lock(text: str) -> Iterator[Entry]:
    """Reads Poetry's lock file or PDM's, which has the same table."""
    for package in parse_toml(text).get("package", ()):
        source = package.get("source", {})
        kind = source.get("type")
        markers = package.get("markers", "")  # one, or one for each group
        marker = markers if isinstance(markers, str) else markers.get("main", "")
        if kind == "git":
            url = _git_url(source["url"], source["resolved_reference"], source.get("subdirectory"))
            yield from _locked(package, marker, url=url)
        elif kind in ("url", "file"):
            yield from _locked(package, marker, url=source["url"])
        elif kind != "directory":
            yield from _locked(package, marker, index=source.get("url", ""))


def read_pylock(text: str) -> Iterator[Entry]:
    """Reads the standard lock file, in which every package is wanted if its marker holds."""
    for package in parse_toml(text).get("packages", ()):
        url = None
        if vcs := package.get("vcs"):
            url = _git_url(vcs.get("url") or vcs["path"], vcs["commit-id"], vcs.get("subdirectory"))
        elif archive := package.get("archive"):
            url = archive.get("url") or archive["path"]
        elif "directory" in package:
            continue
        index = package.get("index") or _folder_of_wheels(package)
        for entry in _locked(package, package.get("marker", ""), url=url, index=index):
            if isinstance(entry, Dependency) and "marker" not in package:
                entry = replace(entry, is_constraint=False, group="locked")
            yield entry


def read_pipfile_lock(text: str) -> Iterator[Entry]:
    document = json.loads(text)
    for source in document.get("_meta", {}).get("sources", ()):
        yield IndexOption("extra-index-url", source["url"])
    for name, package in (document.get("develop", {}) | document.get("default", {})).items():
        url = _git_url(package["git"], package["ref"], None) if "git" in package else None
        if url or "version" in package:
            named = {"name": name, "version": package.get("version", "").lstrip("=")}
            yield from _locked(named, package.get("markers", ""), url=url)


def _locked(
    package: dict[str, Any], marker: str, url: str | None = None, index: str = ""
) -> Iterator[Entry]:
    text = f"{package['name']} @ {url}" if url else f"{package['name']}=={package['version']}"
    if marker and "extra" not in marker and "dependency_groups" not in marker:
        text += f" ; {marker}"
    for entry in parse_all([text], is_constraint=True):
        yield replace(entry, index=index) if isinstance(entry, Dependency) else entry


def _folder_of_wheels(package: dict[str, Any]) -> str:
    """Returns the folder of a package's wheels, if they are on this machine."""
    for wheel in package.get("wheels", ()):
        place: str = wheel.get("path") or wheel.get("url", "")
        if "://" not in place.removeprefix("file://"):
            return place.removeprefix("file://").rpartition("/")[0] or "."
    return ""


def _git_url(repository: str, commit: str, folder: str | None) -> str:
    url = f"git+{repository.removeprefix('git+')}@{commit}"
    return f"{url}#subdirectory={folder}" if folder else url
