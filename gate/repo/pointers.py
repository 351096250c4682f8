"""Gives the base the data that its own pointers name, where a change moves one.

A *pointer* is a file in git that stands for data outside it: DVC's, or a checksum beside the data.
`head` is the root of the user's working tree, and `tree` is the root of the base's.
"""

import configparser
import filecmp
import json
import os
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from ..records import Gap
from .copying import Copier
from .ignored import MAX_FILES

# A file such as `weights.pt.sha256` points to `weights.pt`.
_SIDECAR_SUFFIXES = (".sha256", ".sha512", ".sha1", ".md5", ".url")
_DVC_SECONDS = 1800  # a choice: enough to download large weights, yet a hung remote ends


@dataclass(frozen=True)
class Moved:
    """Data for which the two trees' pointers differ. Paths are relative to their roots."""

    pointer: str
    path: str
    md5: str = ""  # DVC's hash of the base's version. It ends in `.dir` for a folder


def is_dvc_pointer(name: str) -> bool:
    return name.endswith(".dvc") or Path(name).name == "dvc.lock"


def moved_data(tree: Path, head: Path, changed: Iterable[str]) -> list[Moved]:
    before: dict[str, Moved] = {}
    now: dict[str, Moved] = {}
    moved = []
    for name in changed:
        data, suffix = os.path.splitext(name)  # noqa: PTH122
        if is_dvc_pointer(name):
            before |= _outputs(tree, name)
            now |= _outputs(head, name)
        elif suffix in _SIDECAR_SUFFIXES and (tree / name).exists() and (head / data).exists():
            moved.append(Moved(name, data))
    moved += [old for path, old in before.items() if path not in now or now[path].md5 != old.md5]
    return [data for data in moved if not os.path.lexists(tree / data.path)]  # or git holds it


def restore(data: Moved, commit: str, tree: Path, head: Path, copier: Copier) -> Gap | None:
    """Puts the base's version of the data in its tree, or returns why the sides can't compare."""
    project = _dvc_project(head, data.pointer)
    files = _in_cache(data.md5, _cache_of(project))
    if len(files) > MAX_FILES:
        cause = (
            f"`{data.pointer}` names another `{data.path}` on the base, of too many files to copy"
        )
        return Gap(cause, "Have the case read a smaller part, with a pointer of its own.")
    if files:
        if _is_same(files, head / data.path):
            cause = (
                f"`{data.path}` is still the base's version, and not what `{data.pointer}` names"
            )
            return Gap(cause, "Run `dvc pull` before the gate.")
        for part, source in files.items():  # one at a time, as equal files share a source
            (tree / data.path / part).parent.mkdir(parents=True, exist_ok=True)
            copier.copy({source: tree / data.path / part})
        return None
    # As with Git LFS, nothing is downloaded that the working tree does without.
    if data.md5 and (head / data.path).exists() and _fetch(data, commit, project, tree, head):
        return None
    cause = f"`{data.pointer}` names another `{data.path}` on the base, which is not at hand"
    if not data.md5:
        return Gap(cause, "Keep it in Git LFS or DVC, which can supply both, or accept that.")
    return Gap(cause, f"Run `dvc fetch` at {commit:.12}, or put `dvc` on the PATH with its remote.")


def _outputs(root: Path, pointer: str) -> dict[str, Moved]:
    """Reads a `.dvc` file or a `dvc.lock`. One that is absent or malformed points to nothing."""
    found = {}
    with suppress(OSError, yaml.YAMLError, AttributeError, KeyError, TypeError):
        document = yaml.load((root / pointer).read_bytes(), yaml.BaseLoader)
        stages = document["stages"].values() if "stages" in document else [document]
        for stage in stages:
            for output in stage.get("outs", ()):
                place = Path(pointer).parent / stage.get("wdir", ".") / output["path"]
                path = os.path.normpath(place)
                if not path.startswith(("/", "../")):
                    found[path] = Moved(pointer, path, output.get("md5") or str(output))
    return found


def _dvc_project(head: Path, pointer: str) -> Path:
    folders = (head / folder for folder in Path(pointer).parents)
    return next((folder for folder in folders if (folder / ".dvc").is_dir()), head)


def _cache_of(project: Path) -> Path:
    settings = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        settings.read([project / ".dvc/config", project / ".dvc/config.local"])
    return project / ".dvc" / settings.get("cache", "dir", fallback="cache")


def _in_cache(md5: str, cache: Path) -> dict[str, Path]:
    """Returns the cached files by their paths within the data, or nothing unless all are there."""
    stored = _stored(md5, cache)
    if not stored:
        return {}
    if not md5.endswith(".dir"):
        return {"": stored}
    files = {}
    for entry in json.loads(stored.read_bytes()):
        file = _stored(entry["md5"], cache)
        if not file:
            return {}
        files[entry["relpath"]] = file
    return files


def _stored(md5: str, cache: Path) -> Path | None:
    if not md5.removesuffix(".dir").isalnum():
        return None
    layouts = (cache / "files/md5", cache)  # DVC 3's, and that of the releases before it
    places = (layout / md5[:2] / md5[2:] for layout in layouts)
    return next((place for place in places if place.is_file()), None)


def _is_same(files: dict[str, Path], data: Path) -> bool:
    if data.is_dir() and sum(path.is_file() for path in data.rglob("*")) != len(files):
        return False
    return all(
        (data / part).is_file() and filecmp.cmp(file, data / part, shallow=False)
        for part, file in files.items()
    )


def _fetch(data: Moved, commit: str, project: Path, tree: Path, head: Path) -> bool:
    """Has the user's own DVC download the base's version, and returns whether it did."""
    dvc = shutil.which("dvc")
    if not dvc:
        return False
    command = [dvc, "get", "--rev", commit, "--out", str(tree / data.path)]
    if (credentials := project / ".dvc/config.local").exists():
        command += ["--config", str(credentials)]
    with suppress(subprocess.SubprocessError):
        subprocess.run(
            [*command, "--", str(head), data.path],
            cwd=tree.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_DVC_SECONDS,
            check=True,
        )
        return True
    return False
