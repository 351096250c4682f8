"""Reads the dependencies in a pyproject.toml: the standard ones, and uv's and Poetry's."""

import re
from collections.abc import Iterator
from typing import Any

from ...system.text import parse_toml
from .declared import Entry, Include, IndexOption, Unreadable, parse_all

_POETRY_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=?)?\s*(\d[\w.*+!-]*)")


def read_pyproject(text: str) -> Iterator[Entry]:
    document = parse_toml(text)
    project = document.get("project", {})
    yield from parse_all(project.get("dependencies", ()))
    for extra, texts in project.get("optional-dependencies", {}).items():
        yield from parse_all(texts, extra)
    for group, items in document.get("dependency-groups", {}).items():
        yield from parse_all((item for item in items if isinstance(item, str)), group)

    tools = document.get("tool", {})
    files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", ())
    yield from map(Include, [files] if isinstance(files, str) else files)
    yield from _of_uv(tools.get("uv", {}))
    yield from _of_poetry(tools.get("poetry", {}))


def _of_uv(table: dict[str, Any]) -> Iterator[Entry]:
    yield from parse_all(table.get("dev-dependencies", ()), "dev")
    for key in ("constraint-dependencies", "override-dependencies"):
        yield from parse_all(table.get(key, ()), is_constraint=True)
    for name, source in table.get("sources", {}).items():
        if isinstance(source, dict) and (url := _url_of(source)):
            yield from parse_all([f"{name} @ {url}"], is_constraint=True)


def _of_poetry(table: dict[str, Any]) -> Iterator[Entry]:
    groups = {"": table.get("dependencies", {}), "dev": table.get("dev-dependencies", {})}
    groups |= {
        name: group.get("dependencies", {}) for name, group in table.get("group", {}).items()
    }
    for group, dependencies in groups.items():
        for name, declared in dependencies.items():
            if name != "python":
                yield from _poetry_dependency(name, declared, group)
    for source in table.get("source", ()):
        if "url" in source:
            yield IndexOption("extra-index-url", source["url"])


def _poetry_dependency(name: str, declared: Any, group: str) -> Iterator[Entry]:
    table = {"version": declared} if isinstance(declared, str) else declared
    if isinstance(table, list) or "|" in table.get("version", ""):
        # No standard specifier says "either". Poetry's lock file has the version.
        yield from parse_all([name], group or "alternatives")
    elif url := _url_of(table):
        yield from parse_all([f"{name} @ {url}"], group)
    elif "path" in table:
        is_archive = table["path"].endswith((".whl", ".tar.gz", ".zip"))
        yield Unreadable(table["path"]) if is_archive else Include(table["path"])
    else:
        clauses = _POETRY_CLAUSE.findall(table.get("version", ""))
        specifier = ",".join(_standard_clause(operator, version) for operator, version in clauses)
        is_optional = table.get("optional") or {"markers", "python", "platform"} & table.keys()
        yield from parse_all([name + specifier], "optional" if is_optional else group)


def _standard_clause(operator: str, version: str) -> str:
    """Translates Poetry's `^1.2`, `~1.2` and bare `1.2` into standard specifiers."""
    if operator in ("", "="):
        return f"=={version}"
    if operator not in ("^", "~"):
        return operator + version
    numbers = re.findall(r"\d+", version)[:3]
    kept = 2  # a tilde keeps the major and the minor number
    if operator == "^":  # which keeps all up to the first that isn't zero
        kept = next((i + 1 for i, number in enumerate(numbers) if int(number)), len(numbers))
    return f">={version},=={'.'.join(numbers[:kept])}.*"


def _url_of(source: dict[str, Any]) -> str | None:
    """Returns the URL of a source that is a git repository or an archive."""
    if "git" not in source:
        return source.get("url")
    revision = source.get("rev") or source.get("tag") or source.get("branch")
    url = f"git+{source['git']}@{revision}" if revision else f"git+{source['git']}"
    return f"{url}#subdirectory={source['subdirectory']}" if "subdirectory" in source else url
