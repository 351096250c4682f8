"""Real repositories, and shallow clones of them as CI makes."""

import pytest

from gate.errors import GitError
from gate.git import Repository
from support import Project


@pytest.fixture
def origin(tmp_path):
    origin = Project(tmp_path / "origin")
    origin.commits = []
    for number in range(4):
        origin.write("baseline.csv" if number < 2 else "model.py", str(number))
        origin.commits.append(origin.commit())
        if number != 2:
            origin.git("tag", "nightly" if number == 1 else f"v{number}")
    return origin


@pytest.fixture
def clone(origin, tmp_path):
    origin.git("clone", "--quiet", "--depth=1", "--no-tags", origin.folder.as_uri(), "../clone")
    return Repository.around(tmp_path / "clone")


@pytest.mark.parametrize(("ref", "number"), [("v0", 0), ("HEAD~2", 1), (None, 2)])
def test_a_shallow_clone_fetches_what_it_lacks(origin, clone, ref, number):
    assert clone.commit(ref or clone.parents()[0]) == origin.commits[number]


def test_a_shallow_clone_finds_the_last_change_and_the_previous_tag(origin, clone):
    assert clone.last_change(clone.root / "baseline.csv") == origin.commits[1]
    assert [clone.previous_tag(like) for like in ("v*", "*", "x*")] == ["v0", "nightly", None]


def test_an_export_has_the_commits_files_and_submodules_whatever_the_tree_holds(origin, tmp_path):
    project = Project(tmp_path / "project")
    project.write("a b/é.py", "old")
    project.commit()
    project.git("submodule", "--quiet", "add", str(origin.folder), "vendor/lib")
    base = project.commit()
    project.write("a b/é.py", "new")
    project.write("untracked.py", "")
    project.git("-C", "vendor/lib", "checkout", "--quiet", "HEAD~1")
    repository, export = Repository.around(project.folder / "a b"), Project(tmp_path / "export")
    repository.export(base, export.folder)
    assert (export.read("a b/é.py"), export.read("vendor/lib/model.py")) == ("old", "3")
    changed = ["a b/é.py", "untracked.py", "vendor/lib", "vendor/lib/model.py"]
    assert repository.changed_since(base) == changed


def test_outside_a_repository_the_error_says_so(tmp_path):
    with pytest.raises(GitError, match="not in a git repository"):
        Repository.around(tmp_path)
