"""Real repositories, and shallow clones of them as CI makes."""

import shutil

import pytest

from support import Project
from torchgate.errors import GitError
from torchgate.repo.git import Repository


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


def test_another_users_checkout_is_read_without_safe_directory(origin, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_TRACE2", str(trace := tmp_path / "trace"))
    repository = Repository(origin.folder)
    repository.export(repository.commit("v0"), tmp_path / "export")
    assert repository.changed_since("v0") == ["baseline.csv", "model.py"]
    assert (tmp_path / "export/baseline.csv").read_text() == "0"
    assert "safe.directory" not in trace.read_text()  # which git before 2.38 would ignore


def test_a_fetch_that_fails_says_why_and_makes_no_first_release(origin, clone):
    work = Project(clone.root)
    work.git("fetch", "--quiet", "--unshallow", "--no-tags")
    work.git("remote", "set-url", "origin", "git@localhost:team/models")
    work.git("config", "core.sshCommand", '"/absent/ssh" -i key')
    for fetch, name in ((clone.commit, "v0"), (clone.previous_tag, "v*")):
        with pytest.raises(GitError, match=r"/absent/ssh.*Could not read from remote"):
            fetch(name)


def test_outside_a_repository_the_error_says_so(tmp_path):
    with pytest.raises(GitError, match="not in a git repository"):
        Repository.around(tmp_path)


def test_the_previous_tag_may_be_on_a_release_branch(origin):
    def release(start, tag):
        origin.git("checkout", "--quiet", "--detach", start)
        origin.write("version", tag)
        origin.commit(), origin.git("tag", tag)

    release(origin.commits[3], "r1.0")
    release("r1.0", "r1.0.1")
    release(origin.commits[3], "r2.0")
    repository = Repository(origin.folder)
    assert repository.previous_tag("r*") == "r1.0.1"
    release("r1.0", "r1.0.0.1")
    assert repository.previous_tag("r*") == "r1.0"


def test_a_remote_branch_is_fetched_again_and_the_clones_own_refs_stay(origin, clone):
    newer = origin.commit()
    assert clone.commit("origin/main") == newer
    assert Project(clone.root).git("rev-parse", "origin/main") == origin.commits[3]


def test_a_sparse_clone_fetches_the_bases_files_at_once(origin, tmp_path, monkeypatch):
    origin.git("config", "uploadpack.allowFilter", "true")
    for text in ("old", "new"):
        for number in range(20):
            origin.write(f"{('kept', 'other')[number % 2]}/{number}", f"{text} {number}")
        origin.commit()
    origin.git("clone", "-q", "--filter=blob:none", "--sparse", origin.folder.as_uri(), "../sparse")
    Project(tmp_path / "sparse").git("sparse-checkout", "set", "kept")
    monkeypatch.setenv("GIT_TRACE", str(trace := tmp_path / "trace"))
    Repository(tmp_path / "sparse").export("HEAD~1", tmp_path / "export")
    assert (tmp_path / "export/kept/2").read_text() == "old 2"
    assert trace.read_text().count("built-in: git fetch") == 1


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="no Git LFS")
def test_the_base_gets_lfs_content_only_where_this_tree_has_it(project, tmp_path_factory):
    project.commit()
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.bin")
    for name in ("used", "lost", "gone"):
        project.write(f"{name}.bin", f"old {name}")
    base = project.commit()
    project.write("used.bin", "new")
    project.write("lost.bin", project.git("show", "HEAD:lost.bin") + "\n")
    (project.folder / "gone.bin").unlink()
    for file in project.folder.glob(".git/lfs/objects/*/*/*"):
        if file.read_text() != "old used":
            file.unlink()
    export = Project(tmp_path_factory.mktemp("export"))
    Repository(project.folder).export(base, export.folder)
    assert export.read("used.bin") == "old used"
    assert all(export.read(name).startswith("version ") for name in ("lost.bin", "gone.bin"))


def test_the_main_branch_stands_for_the_merge_base_and_another_name_for_itself(project):
    project.write("a.txt", "1")
    project.commit()
    repository = Repository.around(project.folder)
    parting = repository.head()
    project.git("branch", "feature")
    project.write("a.txt", "2")
    project.commit()
    tip = repository.head()
    project.git("checkout", "-q", "feature")
    project.write("b.txt", "3")
    project.commit()
    assert repository.branch_point("main", tip) == parting
    assert repository.branch_point("refs/heads/main", tip) == tip
    project.git("checkout", "-q", "--orphan", "unrelated")
    project.commit()
    assert repository.branch_point("main", tip) == tip
