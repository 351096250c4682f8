"""Hands pip's settings for indexes on to uv, which reads its own settings but never pip's.

They travel in variables, since anyone on the machine can read a command's credentials.
"""

import configparser
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...repo.dependencies.declared import IndexOption
from ...repo.dependencies.requirements import read_options
from .inventory import Inventory

# pip's settings of one value, and uv's variables for them. A variable that is set wins.
_SINGLE = {
    "index-url": "UV_INDEX_URL",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "timeout": "UV_HTTP_TIMEOUT",
}
# pip's lists, with uv's variables and what separates the items of each. These add up.
_LISTS = {
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}
_PLACES = ("index-url", "extra-index-url", "find-links")  # these may be relative paths
_TRUE = ("1", "y", "yes", "t", "true", "on")  # as pip spells it
_TORCH_BUILD = re.compile(r"cpu|cu\d+|rocm[\d.]+|xpu")  # the values of uv's `--torch-backend`


@dataclass(frozen=True)
class Indexes:
    """What uv needs, besides its own settings, to look for packages where pip would."""

    variables: dict[str, str]
    flags: tuple[str, ...]


def indexes_for(
    inventory: Inventory, of_project: Iterable[IndexOption], locked: Sequence[str]
) -> Indexes:
    """Joins pip's settings with the options in a project's files, and a lock file's indexes."""
    options = [*_pip_settings(inventory.prefix), *of_project]
    last = {option.name: option.value for option in options}
    variables = {
        variable: last[name]
        for name, variable in _SINGLE.items()
        if last.get(name) and variable not in os.environ
    }
    for name, (variable, separator) in _LISTS.items():
        items = [item for item in os.environ.get(variable, "").split(separator) if item]
        if name in _PLACES:
            items = [located(item, Path.cwd()) for item in items]
        items += [option.value for option in options if option.name == name]
        if items:
            variables[variable] = separator.join(dict.fromkeys(items))
    flags = ["--no-index"] if last.get("no-index", "").lower() in _TRUE else []
    if last.get("keyring-provider") in ("subprocess", "import"):
        flags.append("--keyring-provider=subprocess")
    if locked:
        variables["UV_INDEX"] = " ".join([*os.environ.get("UV_INDEX", "").split(), *locked])
    if "UV_INDEX_STRATEGY" not in os.environ and (locked or "extra-index-url" in last):
        # pip takes the best version of all its indexes. A lock's own indexes come first.
        variables["UV_INDEX_STRATEGY"] = "unsafe-first-match" if locked else "unsafe-best-match"
    has_own_places = locked or flags or any(name in last for name in _PLACES)
    if not has_own_places:
        variables |= _same_torch_build(inventory)
    return Indexes(variables, tuple(flags))


def as_pip_variables(arguments: Sequence[str]) -> dict[str, str]:
    """Returns the variables that say what `pip install`'s arguments say about indexes."""
    variables: dict[str, str] = {}
    for option in read_options(arguments):
        if isinstance(option, IndexOption):
            name = f"PIP_{option.name.upper().replace('-', '_')}"
            earlier = variables.get(name, os.environ.get(name, "")) if option.name in _LISTS else ""
            variables[name] = f"{earlier} {option.value}".strip()
    return variables


def located(place: str, *folders: Path) -> str:
    """Makes a path absolute, by the first of the folders that has it. A URL stays as it is."""
    place = os.path.expandvars(place)
    if place.startswith("file:"):
        place = unquote(urlsplit(place).path)
    if "://" in place:
        return place
    paths = [folder / Path(place).expanduser() for folder in folders]
    return os.path.normpath(next((path for path in paths if path.exists()), paths[0]))


def _same_torch_build(inventory: Inventory) -> dict[str, str]:
    """Asks for the same kind of torch as is installed, where nothing says where that came from."""
    torch = inventory.packages.get("torch")
    build = torch.version.partition("+")[2] if torch else ""
    is_said = any(re.match(r"UV_.*(INDEX|FIND_LINKS|TORCH_BACKEND)", name) for name in os.environ)
    return {"UV_TORCH_BACKEND": build} if _TORCH_BUILD.fullmatch(build) and not is_said else {}


def _pip_settings(prefix: Path) -> Iterator[IndexOption]:
    """Yields the settings that `pip install` would have, in the environment at `prefix`."""
    parser = configparser.ConfigParser(interpolation=None)
    for file in _pip_files(prefix):
        with suppress(configparser.Error, UnicodeError):  # which pip itself has reported
            parser.read(file)
    given = [
        item for name in ("global", "install") if name in parser for item in parser[name].items()
    ]
    given += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    settings: dict[str, str] = {}
    for spelling, value in given:
        name = spelling.lower().replace("_", "-").removeprefix("--").removeprefix("default-")
        settings[name] = value or settings.get(name, "")
    for name, value in settings.items():
        for item in value.split() if name in _LISTS else filter(None, [value]):
            place = located(item, Path.cwd()) if name in _PLACES else item
            # pip only warns of a folder that isn't there, where uv would fail.
            if name != "find-links" or "://" in place or Path(place).exists():
                yield IndexOption(name, place)


def _pip_files(prefix: Path) -> list[Path]:
    """Lists pip's configuration files in the order that its manual gives, the strongest last."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = [*(Path(folder, "pip/pip.conf") for folder in shared), Path("/etc/pip.conf")]
    if not (named and Path(named).exists()):
        own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        files += [Path.home() / ".pip/pip.conf", own / "pip/pip.conf"]
    files.append(prefix / "pip.conf")
    return [*files, Path(named)] if named else files
