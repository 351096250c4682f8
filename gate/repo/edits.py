"""Finds the statements of Python that a change adds, edits or removes, outside its tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from ..protocol import Sources
from ..suites import is_test_file
from ..system.files import access
from .statements import Role, Statement, parse, plain_lines

_RENAME_SIMILARITY = 0.5  # git's default for taking a new file for a removed one, renamed
_DEFINITIONS = (Role.FUNCTION, Role.CLASS)


@dataclass(frozen=True)
class Edits:
    """What a change does to one file, in statements of the working tree."""

    statements: list[Statement]  # all of the file's
    changed: list[Statement]  # those that are new or edited
    at_removals: list[Statement]  # for each stretch that was only removed, the one now in its place


def find_edits(sources: Sources) -> dict[str, Edits]:
    """Returns the edits of each changed file that the working tree has, by its path."""
    names = [name for name in sources.changed if name.endswith(".py") and not is_test_file(name)]
    before = _read_files(Path(sources.tree), names)
    now = _read_files(Path(sources.head), names)
    gone = [before[name] for name in before if name not in now]
    lines_of_gone = {source: set(source.splitlines()) for source in gone}
    edits = {}
    for name, source in now.items():
        former = before[name] if name in before else _renamed_from(source, lines_of_gone)
        edits[name] = compare(former, source)
    return edits


def compare(before: bytes, now: bytes) -> Edits:
    """Returns the edits that lead from one version of a file to another."""
    old, new = parse(before), parse(now)
    if old is None or new is None:
        old, new = plain_lines(before), plain_lines(now)
    changed: list[Statement] = []
    at_removals: list[Statement] = []
    for old_part, new_part in _paired_scopes(_without_imports(old), _without_imports(new)):
        keys = [item.key for item in old_part], [item.key for item in new_part]
        for action, first, _, start, end in SequenceMatcher(None, *keys, False).get_opcodes():
            if action in ("insert", "replace"):
                changed += new_part[start:end]
            elif action == "delete" and not _only_defines(old_part[first]):
                at_removals += _in_place_of(old_part[first], new_part, start)
    changed = [*_without_new_headers(changed, new), *_redirected_imports(old, new)]
    return Edits(new, changed, [*at_removals, *_classes_that_lost_methods(old, new)])


def _read_files(root: Path, names: Sequence[str]) -> dict[str, bytes]:
    sources = {}
    for name in names:
        file = root / name
        if file.is_file() and not file.is_symlink():
            with access(file, "read"):
                sources[name] = file.read_bytes()
    return sources


def _renamed_from(source: bytes, lines_of_gone: dict[bytes, set[bytes]]) -> bytes:
    """Returns the removed file that a new one is most like, or an empty one."""
    lines = set(source.splitlines())

    def similarity(gone: bytes) -> float:
        others = lines_of_gone[gone]
        return len(lines & others) / max(len(lines), len(others), 1)

    alike = [gone for gone in lines_of_gone if similarity(gone) >= _RENAME_SIMILARITY]
    return max(alike, key=similarity, default=b"")


def _paired_scopes(
    old: Sequence[Statement], new: Sequence[Statement]
) -> Iterator[tuple[list[Statement], list[Statement]]]:
    """Pairs functions and classes by name, and then all the rest, among which are renamed ones."""
    old_scopes, new_scopes = _by_scope(old), _by_scope(new)
    shared = {""} | (old_scopes.keys() & new_scopes.keys())
    for scope in sorted(shared):
        yield old_scopes.get(scope, []), new_scopes.get(scope, [])
    yield [s for s in old if s.scope not in shared], [s for s in new if s.scope not in shared]


def _by_scope(statements: Sequence[Statement]) -> dict[str, list[Statement]]:
    scopes: dict[str, list[Statement]] = {}
    for item in statements:
        scopes.setdefault(item.scope, []).append(item)
    return scopes


def _only_defines(statement: Statement) -> bool:
    """Whether a statement only gives something a name, so its removal leaves nothing to run."""
    is_constant = not statement.scope and bool(statement.binds)
    return is_constant or statement.role in _DEFINITIONS


def _in_place_of(removed: Statement, new: list[Statement], index: int) -> list[Statement]:
    """Returns the neighbour that runs when a removed statement would have, if there is one."""
    following, preceding = new[index : index + 1], new[max(index - 1, 0) : index]
    in_block = [item for item in following + preceding if item.nesting == removed.nesting]
    return in_block[:1] or preceding or following


def _classes_that_lost_methods(
    old: Sequence[Statement], new: Sequence[Statement]
) -> list[Statement]:
    """Returns the classes that may now inherit what they overrode."""
    gone = {item.scope for item in old} - {item.scope for item in new}
    owners = {scope.rpartition(".")[0] for scope in gone}
    return [item for item in new if item.role is Role.CLASS and item.scope in owners]


def _without_new_headers(changed: list[Statement], new: Sequence[Statement]) -> list[Statement]:
    """Leaves out the first line of a function or class that is new all through."""
    kept_scopes = set()
    for item in set(new) - set(changed):
        parts = item.scope.split(".")
        kept_scopes |= {".".join(parts[:length]) for length in range(1, len(parts) + 1)}
    return [item for item in changed if item.role not in _DEFINITIONS or item.scope in kept_scopes]


def _without_imports(statements: Sequence[Statement]) -> list[Statement]:
    return [item for item in statements if item.role is not Role.IMPORT]


def _redirected_imports(old: Sequence[Statement], new: Sequence[Statement]) -> list[Statement]:
    """Returns the imports that give a name another meaning. Only its uses can test a new name."""
    old_texts = {item.text for item in old}
    new_texts = {item.text for item in new}
    lost_names = {name for item in old if item.text not in new_texts for name in item.binds}
    imports = [item for item in new if item.role is Role.IMPORT and item.text not in old_texts]
    return [item for item in imports if item.binds & lost_names]
