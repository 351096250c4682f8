"""Runs git on the user's repository. It may fetch, but never changes files, index or branches."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import GitError
from ..system.files import scratch_folder

SHORT_HASH = 12  # digits of a commit in a message. A choice: unambiguous in a large repository

_REMOTE = "origin"
# The remote's default branch, and the usual names for a clone that doesn't know it.
_MAIN_BRANCHES = (f"{_REMOTE}/HEAD", f"{_REMOTE}/main", f"{_REMOTE}/master", "main", "master")
_TIMEOUT_SECONDS = 600  # a choice: long enough to fetch a history, yet a hung remote ends
_SUBMODULE_MODE = "160000"  # git's file mode for a submodule
# With these, our own index is one plain file, and a fetch starts no clean-up.
_SETTINGS = ("core.splitIndex=false", "index.sparse=false", "gc.auto=0")
# Never ask for a password, and never refresh the user's index.
_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
_LFS_POINTER = b"version https://git-lfs"  # how the placeholder for an LFS file starts
_REASON_LINES = 3  # a choice: enough for ssh's cause, without a server's whole banner
_NEWEST_TAGS = 200  # a choice: each candidate for the previous release costs a git command


class FileVersion(NamedTuple):
    commit: str
    date: str
    content: bytes


class _Submodule(NamedTuple):
    path: str
    repository: "Repository"
    commit: str  # the one that the outer repository pins


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> "Repository":
        for parent in (folder.resolve(), *folder.resolve().parents):
            if (parent / ".git").exists():
                return cls(parent)
        raise GitError(f"{folder} is not in a git repository, which a base needs. Clone it.")

    def commit(self, ref: str) -> str:
        """Returns the commit that `ref` names, fetched if the clone lacks it or may be behind."""
        found = self._find(ref)
        if found and not ref.startswith(f"{_REMOTE}/"):
            return found
        depth = ["--depth=1"] if self._is_shallow() and not found else []
        refusal = ""
        try:
            name = ref.removeprefix(f"{_REMOTE}/")
            self._fetch(*depth, "--no-tags", "--refmap=", "--", _REMOTE, name)
            found = self._find("FETCH_HEAD") or found
        except GitError as error:
            refusal = f" {error}" if self._has_remote() else ""
        if found:
            return found
        with suppress(GitError):  # a name such as `HEAD~3` can't be fetched, but its history can
            self._fetch_history()
        if found := self._find(ref):
            return found
        raise GitError(
            f"the base `{ref}` is no commit here, and `{_REMOTE}` did not supply it.{refusal} "
            "Check its spelling, or fetch it first."
        )

    def head(self) -> str | None:
        return self._find("HEAD")

    def is_ancestor(self, commit: str, of: str) -> bool:
        """Returns whether `commit` is `of`, or is in its history."""
        with suppress(GitError):
            self._git("merge-base", "--is-ancestor", commit, of)
            return True
        return False

    def own_file(self, name: str) -> Path:
        """Returns a path in this working tree's git folder, which no commit or clone carries."""
        return Path(self._git("rev-parse", "--absolute-git-dir").rstrip("\n"), name)

    def files(self) -> list[str]:
        """Lists the tracked files, in submodules too."""
        return _names(self._git("ls-files", "--recurse-submodules", "-z"))

    def submodules(self) -> list["Repository"]:
        """Lists the submodules that the working tree has checked out."""
        head = self.head()
        return [found.repository for found in self._submodules(head)] if head else []

    def untracked(self) -> list[str]:
        """Lists the files that are neither tracked nor ignored."""
        return _names(self._git("ls-files", "--others", "--exclude-standard", "-z"))

    def ignored(self) -> list[str]:
        """Lists the ignored files. A folder that is ignored whole is one entry, ending in `/`."""
        options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
        return _names(self._git("ls-files", *options))

    def ignores(self, file: Path) -> bool:
        with suppress(GitError):
            return bool(self._git("check-ignore", "--", str(file.resolve())))
        return False

    def parents(self) -> list[str]:
        """Returns HEAD's parents, which a shallow clone can name even though it lacks them."""
        header = self._git("cat-file", "commit", "HEAD").partition("\n\n")[0]
        return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]

    def merge_base(self, ref: str) -> str:
        other = self.commit(ref)
        self._fetch_history(other)
        return self._git("merge-base", "HEAD", other).strip()

    def branch_point(self, ref: str, commit: str) -> str:
        """Returns where HEAD left the main branch if `ref` names that, and else its `commit`."""
        if ref in _MAIN_BRANCHES and commit not in self.parents():
            with suppress(GitError):  # they share no history, or the clone can't get it
                return self.merge_base(commit)
        return commit

    def path(self, good: str, bad: str) -> list[str]:
        """Lists the commits after `good`, up to `bad`, oldest first. A merge counts as one."""
        self._fetch_history(good)
        if self._git("rev-list", "-1", f"{bad}..{good}").strip() or good == bad:
            raise GitError(
                f"{good[:SHORT_HASH]} is no ancestor of {bad[:SHORT_HASH]}. "
                "Name an earlier `--good`."
            )
        return self._git("rev-list", "--first-parent", "--reverse", f"{good}..{bad}").split()

    def describe(self, commit: str) -> str:
        return self._git("show", "--no-patch", "--format=%h %s (%an, %as)", commit).strip()

    def versions(self, file: Path, most: int = -1) -> Iterator[FileVersion]:
        """Yields a file's versions in the clone, newest first. A `most` of -1 means all."""
        name = file.resolve().relative_to(self.root).as_posix()
        options = (f"--max-count={most}", "--diff-filter=AMRT", "--format=%H %cs", "--no-patch")
        log = self._git("log", "--first-parent", *options, "--", f":(literal){name}")
        for line in log.splitlines():
            commit, date = line.split()
            content = self._git("cat-file", "blob", f"{commit}:{name}")
            yield FileVersion(commit, date, os.fsencode(content))

    def additions(self, folder: Path, since: str | None = None) -> Iterator[tuple[str, Path]]:
        """Yields each file that was ever added to a folder, after its commit, newest first."""
        options = ("--first-parent", "--no-renames", "--diff-filter=A", "--name-only", "-z")
        commits = f"{since}..HEAD" if since else "HEAD"
        log = self._git("log", *options, "--format=%x01%H", commits, "--", f":(literal){folder}")
        for entry in log.split("\x01")[1:]:
            commit, *names = _names(entry)
            yield from ((commit, self.root / name.lstrip("\n")) for name in names)

    def content(self, commit: str, file: Path) -> str | None:
        """Returns a file's text in a commit, or None if that lacks it."""
        name = file.resolve().relative_to(self.root).as_posix()
        with suppress(GitError):
            return self._git("cat-file", "blob", f"{commit}:{name}")
        return None

    def main_branches(self) -> list[str]:
        """Returns the commits of the branches that pull requests are merged into, as a rule."""
        return [commit for name in _MAIN_BRANCHES if (commit := self._find(name))]

    def main_branch(self) -> str | None:
        """Returns the shortest name of such a branch."""
        return min((name for name in _MAIN_BRANCHES if self._find(name)), key=len, default=None)

    def last_change(self, *files: Path) -> str | None:
        self._fetch_history()
        names = [str(file.resolve()) for file in files]
        return self._git("rev-list", "-1", "HEAD", "--", *names).strip() or None

    def other_tags(self, like: str = "*") -> list[str]:
        """Lists the matching tags that are not at HEAD or after it, highest version first."""
        options = ("--list", "--no-contains=HEAD", "--sort=-version:refname")
        return self._git("-c", "versionsort.suffix=-", "tag", *options, "--", like).split()

    def previous_tag(self, like: str) -> str | None:
        """Returns the release that shares the most history with HEAD, even on another branch."""
        self._fetch_history()
        try:
            self._fetch("--", _REMOTE, "refs/tags/*:refs/tags/*")
        except GitError:
            # The tags that the clone has may do, but having none doesn't make this a first release.
            if self._has_remote() and not self.other_tags(like):
                raise
        at_head = self._git("tag", "--list", "--points-at=HEAD", "--", like).split()
        others = self.other_tags(like)
        ancestors = set(self._git("tag", "--merged=HEAD").split())
        earlier = [tag for tag in others if tag in ancestors or not _is_later(tag, at_head)]

        def distance(tag: str) -> tuple[int, bool]:
            commits = int(self._git("rev-list", "--count", f"refs/tags/{tag}..HEAD", "--"))
            # With no version at HEAD to compare, a tag on another branch loses a tie.
            may_be_later = not at_head and tag not in ancestors
            return commits, may_be_later

        return min(earlier[:_NEWEST_TAGS], key=distance, default=None)

    def changed_since(self, commit: str) -> list[str]:
        """Lists the files that differ between a commit and the working tree, new ones too."""
        tracked = self._git("diff", "--name-only", "--no-renames", "-z", commit, "--")
        changed = {*_names(tracked), *self.untracked()}
        for path, submodule, pinned in self._submodules(commit):
            changed |= {f"{path}/{name}" for name in submodule.changed_since(pinned)}
        return sorted(changed)

    def export(self, commit: str, target: Path) -> None:
        """Writes a commit's files, through an index of its own.

        A sparse checkout's patterns apply, and LFS content comes only where this tree has it.
        """
        target.mkdir(parents=True, exist_ok=True)
        with scratch_folder() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            tree = f"--work-tree={target}"
            pointer = scratch / "pointer"
            options = ("--reset", "-u", "--no-recurse-submodules")
            self._git(tree, "read-tree", *options, commit, GIT_LFS_SKIP_SMUDGE="1", **index)
            listed = self._git(tree, "ls-files", "-z", "--", ":(attr:filter=lfs)", **index)
            for name in _names(listed):
                if _is_pointer(target / name) and not _is_pointer(self.root / name):
                    (target / name).replace(pointer)
                    try:
                        self._git(tree, "checkout-index", "--", name, **index)
                    except GitError:  # which only matters to a case that needs the file
                        pointer.replace(target / name)
        for path, submodule, pinned in self._submodules(commit):
            submodule.export(pinned, target / path)

    def _submodules(self, commit: str) -> list[_Submodule]:
        """Lists the submodules of a commit that the working tree has checked out."""
        found = []
        for entry in self._git("ls-tree", "-r", "-d", "-z", commit).split("\0"):
            facts, _, path = entry.partition("\t")
            if facts.startswith(_SUBMODULE_MODE) and (self.root / path / ".git").exists():
                submodule = Repository(self.root / path)
                _mode, _type, pinned = facts.split()
                found.append(_Submodule(path, submodule, submodule.commit(pinned)))
        return found

    def _find(self, ref: str) -> str | None:
        with suppress(GitError):
            return self._git(
                "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
            ).strip()
        return None

    def _has_remote(self) -> bool:
        return _REMOTE in self._git("remote").split()

    def _is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository").strip() == "true"

    def _fetch_history(self, *commits: str) -> None:
        """Makes a shallow clone complete, for HEAD and `commits`."""
        if self._is_shallow():
            head = self._git("rev-parse", "HEAD").strip()
            try:  # a clone made for CI may have no branch that leads to HEAD
                self._fetch("--unshallow", "--no-tags", _REMOTE, head, *commits)
            except GitError:
                self._fetch("--unshallow", "--no-tags", _REMOTE)

    def _fetch(self, *arguments: str) -> None:
        self._git("fetch", "--quiet", "--no-recurse-submodules", *arguments)

    def _git(self, *arguments: str, **variables: str) -> str:
        """Runs git with these extra environment variables, and returns what it printed."""
        # A container isn't the checkout's owner, but is about to run its code in any case. git
        # trusts a repository that is named, whereas before 2.38 it ignores `-c safe.directory`.
        settings = [f"--git-dir={self.root / '.git'}"]
        for setting in _SETTINGS:
            settings += ["-c", setting]
        try:
            done = subprocess.run(
                ["git", *settings, *arguments],
                cwd=self.root,
                env=os.environ | _VARIABLES | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitError(f"can't run git, which a base needs: {error}") from error
        if done.returncode:
            reason = _reason(os.fsdecode(done.stderr))
            command = next(word for word in arguments if word[0] != "-" and "=" not in word)
            raise GitError(f"`git {command}` failed in {self.root}: {reason}")
        return os.fsdecode(done.stdout)


def _reason(errors: str) -> str:
    """Returns git's first fatal line and those before it, in which ssh or the server says why."""
    lines = []
    for line in filter(None, map(str.strip, errors.splitlines())):
        lines.append(line)
        if line.startswith("fatal:"):
            break
    return " ".join(lines[-_REASON_LINES:]).removesuffix(".") + "."


def _is_pointer(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False


def _is_later(tag: str, others: list[str]) -> bool:
    return any(_version(tag) > _version(other) for other in others)


def _version(tag: str) -> list[int]:
    """Returns the first dotted number in a tag, such as [1, 2] for `v1.2-rc3`."""
    dotted = re.search(r"[\d.]*\d", tag)
    if not dotted:
        return []
    return [int(number) for number in re.findall(r"\d+", dotted[0])]


def _names(output: str) -> list[str]:
    """Splits the output of a command with `-z`, which ends each name with a NUL."""
    return output.split("\0")[:-1]
