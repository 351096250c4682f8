"""Reads pip's requirements files, and the options for indexes that pip's command line shares."""

import re
import shlex
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from .declared import Dependency, Entry, Include, IndexOption, Unreadable, parse_all

_COMMENT = re.compile(r"(^|\s)#.*")
_FIRST_OPTION = re.compile(r"\s--[a-z]")  # such as `--hash`, after a requirement
_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_INDEX_OPTIONS = ("index-url", "extra-index-url", "find-links", "trusted-host", "no-index")
_TAKES_A_VALUE = {*_SHORT_OPTIONS.values(), "--extra-index-url", "--trusted-host"}
# The file of a wheel or a source distribution, whose name holds the package's and a version.
ARCHIVE = re.compile(
    r"(?:^|/)(?P<name>\w[\w.-]*?)-(?P<version>\d[\w.!+]*?)(?:-[^/]+\.whl|\.tar\.gz|\.zip)(?:$|[#?])"
)
_EGG = re.compile(r"[#&]egg=(?P<name>[\w.-]+)")
_PIN = re.compile(r"(?<![\w.-])[A-Za-z][\w.-]*==\d[\w.+!]*")
WORKFLOW = "workflow"  # the group of a pin in a workflow's commands


def read_workflow(text: str) -> Iterator[Entry]:
    """Yields the versions that a workflow pins in its commands, as in `pip install torch==2.9`."""
    yield from parse_all(_PIN.findall(text), WORKFLOW, is_constraint=True)


def read_requirements(text: str) -> Iterator[Entry]:
    for raw in text.replace("\\\n", "").splitlines():
        line = _COMMENT.sub("", raw).strip()
        if line.startswith("-"):
            yield from read_options(shlex.split(line))
        elif line:
            yield from _requirement(_FIRST_OPTION.split(line)[0].strip())


def read_options(words: Sequence[str]) -> Iterator[Entry]:
    """Yields what the options among `pip install`'s arguments say."""
    remaining = iter(words)
    for word in remaining:
        if word[:2] in _SHORT_OPTIONS:
            option, value = _SHORT_OPTIONS[word[:2]], word[2:]
        else:
            option, _, value = word.partition("=")
        if option in _TAKES_A_VALUE and not value:
            value = next(remaining, "")
        if option in ("--requirement", "--constraint"):
            is_constraint = option == "--constraint"
            yield Unreadable(value) if "://" in value else Include(value, is_constraint)
        elif option == "--editable":
            yield from _requirement(value)
        elif option.startswith("--") and option[2:] in _INDEX_OPTIONS:
            yield IndexOption(option[2:], value or "true")


def _requirement(line: str) -> Iterator[Entry]:
    """Reads a requirement, which pip also takes as a bare path or URL."""
    place, separator, marker = line.partition("; ")
    place = place.strip()
    archive = ARCHIVE.search(unquote(place))
    try:
        requirement = Requirement(line)
        if requirement.url or not archive:  # a bare file's name is also a valid package's name
            yield Dependency(requirement)
            return
    except InvalidRequirement:
        pass
    if named := _EGG.search(place) or archive:
        yield from parse_all([f"{named['name']} @ {place} {separator}{marker}".strip()])
    elif place.startswith(".") or ("/" in place and "://" not in place):
        yield Include(place.partition("[")[0])
    else:
        yield Unreadable(line)
