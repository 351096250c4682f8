"""The base may read the files that git ignores. It neither changes them nor reads newer code's."""

import subprocess
import sys
from contextlib import closing

import pytest

from torchgate.repo.copying import Copier
from torchgate.repo.git import Repository
from torchgate.repo.ignored import noting_writes
from torchgate.repo.tree import lay_out

MODELS = """
    import os, torch

    def table():
        return torch.linspace(0, 1, 8)

    def exporting():
        torch.save(table(), "export.pt")
        return torch.nn.Tanh(), torch.ones(8)

    def caching():
        if not os.path.exists("cache.pt"):
            torch.save(table(), "cache.pt")
        return (lambda x: x * torch.load("cache.pt")), torch.ones(8)
"""
SPEC = """
    devices: {cpu: {backends: eager}}
    models:
      exporting: {factory: "models.py:exporting", checks: correctness}
      caching: {factory: "models.py:caching", checks: correctness}
"""
LARGE = b"weights " * 2**20


@pytest.fixture
def base(project, tmp_path_factory):
    """Lays the commit out, and returns its tree."""
    project.write(".gitignore", "*.pt\ndata\n")
    commit = project.commit()
    with closing(Copier()) as copier:

        def check_out(*untracked):
            tree = tmp_path_factory.mktemp("base")
            shared = [project.folder / name for name in untracked]
            lay_out(Repository(project.folder), commit, tree, shared, [], copier)
            return tree

        yield check_out


def run_in(tree, code):
    return subprocess.check_output([sys.executable, "-c", code], cwd=tree, text=True).strip()


def test_a_second_run_is_as_red_as_the_first_and_the_users_file_stays_theirs(project):
    project.write("models.py", MODELS)
    project.write("torchgate.yaml", SPEC)
    project.write(".gitignore", "*.pt")
    project.commit()
    project.edit("models.py", "linspace(0, 1", "linspace(5, 9")
    assert project.torchgate("run").exit_code == 0
    exported = (project.folder / "export.pt").read_bytes()
    for _ in range(2):
        run = project.torchgate("run", "--base=HEAD")
        assert (run.exit_code, run.case("caching")["results"]) == (1, "changed")
        assert (project.folder / "export.pt").read_bytes() == exported


@pytest.mark.parametrize("content", [b"weights", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("name", ["weights.pt", "data/weights.bin", "listed/weights.onnx"])
def test_the_base_reads_a_file_and_writes_only_to_its_copy(project, base, name, content):
    (file := project.write(name, "")).write_bytes(content)
    tree = base("listed")
    code = f"f = open({name!r}, 'r+b'); print(f.read().count(b'weights')); f.truncate(3)"
    assert run_in(tree, code) == str(content.count(b"weights"))
    assert file.read_bytes() == content and (tree / name).read_bytes() == b"wei"


def test_a_linked_folder_is_not_written_through(project, base):
    file = project.write("../store/weights.bin", "weights")
    (project.folder / "data").symlink_to(file.parent)
    run_in(base(), "open('data/weights.bin', 'a').write('!'); open('data/new', 'w')")
    assert list(file.parent.iterdir()) == [file] and file.read_text() == "weights"


def test_a_large_file_that_nothing_opens_is_not_copied(project, base):
    (project.folder / "weights.pt").write_bytes(LARGE)
    facts = (base() / "weights.pt").stat()
    assert (facts.st_size, facts.st_blocks) == (len(LARGE), 0)


def test_a_large_file_that_the_new_code_has_rewritten_does_not_reach_the_base(project, base):
    (project.folder / "weights.pt").write_bytes(LARGE)
    tree = base()
    (project.folder / "weights.pt").write_bytes(LARGE.upper())
    assert run_in(tree, "print(len(open('weights.pt').read()))") == "0"


def test_only_what_newer_code_wrote_is_withheld(project, base):
    def run_that_writes(name):
        with noting_writes(project.folder, [], []):
            run_in(project.folder, f"open({name!r}, 'w')")

    run_that_writes("by_the_base.pt")
    project.write("edit.py", "")
    for name in ("by_new_code.pt", "listed.pt", "replaced.pt"):
        run_that_writes(name)
    run_in(project.folder, "open('replaced.pt', 'w').write('by the user')")
    shared = {file.name for file in base("listed.pt").glob("*.pt")}
    assert shared == {"by_the_base.pt", "listed.pt", "replaced.pt"}


def test_what_a_killed_run_wrote_is_withheld(project, base):
    run = noting_writes(project.folder, [], [])
    run.__enter__()
    run_in(project.folder, "open('cache.pt', 'w')")
    assert not (base() / "cache.pt").exists()
