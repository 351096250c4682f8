"""The user's repository. Its working tree, index and branches are only ever read."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import GitError
from ..system.files import scratch_folder

_REMOTE = "origin"
_SECONDS = 600
_SUBMODULE_MODE = "160000"
_SETTINGS = ("core.splitIndex=false", "index.sparse=false", "gc.auto=0")
_LFS_POINTER = b"version https://git-lfs"
_NEWEST_TAGS = 200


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
        """The commit that `ref` names, fetched if the clone lacks it or may be behind."""
        if (found := self._find(ref)) and not ref.startswith(f"{_REMOTE}/"):
            return found
        depth = ["--depth=1"] if self._is_shallow() and not found else []
        with suppress(GitError):
            name = ref.removeprefix(f"{_REMOTE}/")
            self._fetch(*depth, "--no-tags", "--refmap=", "--", _REMOTE, name)
            found = self._find("FETCH_HEAD") or found
        if found:
            return found
        with suppress(GitError):
            self._fetch_history()
        if found := self._find(ref):
            return found
        raise GitError(
            f"the base `{ref}` is no commit here, and `{_REMOTE}` did not supply it. "
            "Check its spelling, or fetch it first."
        )

    def head(self) -> str | None:
        return self._find("HEAD")

    def is_ancestor(self, commit: str, of: str) -> bool:
        """A commit is its own ancestor."""
        with suppress(GitError):
            self._git("merge-base", "--is-ancestor", commit, of)
            return True
        return False

    def own_file(self, name: str) -> Path:
        """A place among git's files for this working tree, which no commit or clone carries."""
        return Path(self._git("rev-parse", "--absolute-git-dir").rstrip("\n"), name)

    def files(self) -> list[str]:
        """The tracked ones, in submodules too."""
        return self._git("ls-files", "--recurse-submodules", "-z").split("\0")[:-1]

    def untracked(self) -> list[str]:
        return self._git("ls-files", "--others", "--exclude-standard", "-z").split("\0")[:-1]

    def ignored(self) -> list[str]:
        """A folder that is ignored whole is listed alone, with a closing slash."""
        options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
        return self._git("ls-files", *options).split("\0")[:-1]

    def ignores(self, file: Path) -> bool:
        with suppress(GitError):
            return bool(self._git("check-ignore", "--", str(file.resolve())))
        return False

    def parents(self) -> list[str]:
        """HEAD's, which a shallow clone knows by name even though it lacks them."""
        header = self._git("cat-file", "commit", "HEAD").partition("\n\n")[0]
        return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]

    def merge_base(self, ref: str) -> str:
        other = self.commit(ref)
        self._fetch_history(other)
        return self._git("merge-base", "HEAD", other).strip()

    def path(self, good: str, bad: str) -> list[str]:
        """The commits after `good`, up to `bad`, the oldest first. A merge counts as one."""
        self._fetch_history(good)
        if self._git("rev-list", "-1", f"{bad}..{good}").strip() or good == bad:
            raise GitError(f"{good[:12]} is no ancestor of {bad[:12]}. Name an earlier `--good`.")
        return self._git("rev-list", "--first-parent", "--reverse", f"{good}..{bad}").split()

    def describe(self, commit: str) -> str:
        return self._git("show", "--no-patch", "--format=%h %s (%an, %as)", commit).strip()

    def versions(self, file: Path, most: int = -1) -> Iterator[tuple[str, str, bytes]]:
        """A file's commits that the clone has, the newest first, each with its date and content."""
        name = file.resolve().relative_to(self.root).as_posix()
        options = (f"--max-count={most}", "--diff-filter=AMRT", "--format=%H %cs", "--no-patch")
        log = self._git("log", "--first-parent", *options, "--", f":(literal){name}")
        for commit, date in map(str.split, log.splitlines()):
            yield commit, date, os.fsencode(self._git("cat-file", "blob", f"{commit}:{name}"))

    def last_change(self, file: Path) -> str | None:
        self._fetch_history()
        return self._git("rev-list", "-1", "HEAD", "--", str(file.resolve())).strip() or None

    def other_tags(self, like: str = "*") -> list[str]:
        """Those that are not at HEAD or after it, the highest version first."""
        options = ("--list", "--no-contains=HEAD", "--sort=-version:refname")
        return self._git("-c", "versionsort.suffix=-", "tag", *options, "--", like).split()

    def previous_tag(self, like: str) -> str | None:
        """The release that shares the most history with HEAD. It may be on a branch of its own."""
        self._fetch_history()
        with suppress(GitError):  # the tags that the clone has may do
            self._fetch("--", _REMOTE, "refs/tags/*:refs/tags/*")
        own = self._git("tag", "--list", "--points-at=HEAD", "--", like).split()
        later = {tag for tag in self.other_tags(like) if _is_later(tag, own)}
        ancestors = set(self._git("tag", "--merged=HEAD").split())
        tags = [tag for tag in self.other_tags(like) if tag in ancestors or tag not in later]

        def distance(tag: str) -> tuple[int, bool]:
            commits = int(self._git("rev-list", "--count", f"refs/tags/{tag}..HEAD", "--"))
            # Without a version of HEAD's own, a tag beside an ancestor may be a later release.
            return commits, not own and tag not in ancestors

        return min(tags[:_NEWEST_TAGS], key=distance, default=None)

    def changed_since(self, commit: str) -> list[str]:
        """The files that differ in the working tree, committed or not."""
        tracked = self._git("diff", "--name-only", "--no-renames", "-z", commit, "--")
        changed = {*tracked.split("\0")[:-1], *self.untracked()}
        for path, submodule, pinned in self._submodules(commit):
            changed |= {f"{path}/{name}" for name in submodule.changed_since(pinned)}
        return sorted(changed)

    def export(self, commit: str, target: Path) -> None:
        """Writes a commit's files, through an index of its own.

        A sparse checkout's patterns apply, and LFS content comes only where this tree has it.
        """
        target.mkdir(parents=True, exist_ok=True)
        with scratch_folder() as scratch:
            index, tree = {"GIT_INDEX_FILE": f"{scratch}/index"}, f"--work-tree={target}"
            options = ("--reset", "-u", "--no-recurse-submodules")
            self._git(tree, "read-tree", *options, commit, GIT_LFS_SKIP_SMUDGE="1", **index)
            listed = self._git(tree, "ls-files", "-z", "--", ":(attr:filter=lfs)", **index)
            for name in listed.split("\0")[:-1]:
                if _is_pointer(target / name) and not _is_pointer(self.root / name):
                    (target / name).replace(pointer := scratch / "pointer")
                    try:
                        self._git(tree, "checkout-index", "--", name, **index)
                    except GitError:  # which only matters to a case that needs the file
                        pointer.replace(target / name)
        for path, submodule, pinned in self._submodules(commit):
            submodule.export(pinned, target / path)

    def _submodules(self, commit: str) -> list[tuple[str, "Repository", str]]:
        """Those that are checked out, each with its commit in `commit`."""
        found = []
        for entry in self._git("ls-tree", "-r", "-d", "-z", commit).split("\0"):
            facts, _, path = entry.partition("\t")
            if facts.startswith(_SUBMODULE_MODE) and (self.root / path / ".git").exists():
                submodule = Repository(self.root / path)
                found.append((path, submodule, submodule.commit(facts.split()[2])))
        return found

    def _find(self, ref: str) -> str | None:
        with suppress(GitError):
            return self._git(
                "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
            ).strip()
        return None

    def _is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository").strip() == "true"

    def _fetch_history(self, *commits: str) -> None:
        if self._is_shallow():
            head = self._git("rev-parse", "HEAD").strip()
            try:  # a clone made for CI may have no branch that leads to HEAD
                self._fetch("--unshallow", "--no-tags", _REMOTE, head, *commits)
            except GitError:
                self._fetch("--unshallow", "--no-tags", _REMOTE)

    def _fetch(self, *arguments: str) -> None:
        self._git("fetch", "--quiet", "--no-recurse-submodules", *arguments)

    def _git(self, *arguments: str, **variables: str) -> str:
        # A container isn't the checkout's owner, but is about to run its code in any case.
        trust = f"safe.directory={self.root}"
        settings = [word for setting in (*_SETTINGS, trust) for word in ("-c", setting)]
        try:
            done = subprocess.run(
                ["git", *settings, *arguments],
                cwd=self.root,
                env=os.environ
                | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
                | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitError(f"can't run git, which a base needs: {error}") from error
        if done.returncode:
            lines = os.fsdecode(done.stderr).strip().splitlines() or [""]
            reason = next((line for line in lines if line.startswith("fatal:")), lines[-1])
            command = next(word for word in arguments if word[0] != "-" and "=" not in word)
            raise GitError(f"`git {command}` failed in {self.root}: {reason}")
        return os.fsdecode(done.stdout)


def _is_pointer(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False


def _is_later(tag: str, others: list[str]) -> bool:
    def version(name: str) -> list[int]:
        return list(map(int, re.findall(r"\d+", re.search(r"[\d.]*\d|$", name)[0])))  # type: ignore[index]

    return any(version(tag) > version(other) for other in others)
