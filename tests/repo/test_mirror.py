"""The scratch copy in which a user's command runs."""

import subprocess

from torchgate.repo.git import Repository
from torchgate.repo.mirror import Mirror, folders_to_link


def listing(root):
    files = (path for path in root.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def test_each_run_starts_from_the_same_files_and_never_writes_to_the_users(
    project, tmp_path_factory
):
    project.write(".gitignore", "runs\n.venv\n")
    project.write("train.py", "code")
    project.write("data/labels.txt", "cat")
    project.write(".venv/pyvenv.cfg", "")
    project.write("runs/last.pt", "w" * 2**23)  # large enough to be copied only when it is opened
    (project.folder / "best.pt").symlink_to(project.folder / "runs/last.pt")
    commit = project.commit()
    before = listing(project.folder)

    root = tmp_path_factory.mktemp("mirror") / "tree"
    with Mirror.of(project.folder, root, folders_to_link(project.folder)) as mirror:
        mirror.lend_history(Repository.around(project.folder), commit)
        for _ in range(2):
            mirror.prepare()
            assert listing(root) == {
                name: data for name, data in before.items() if ".venv" not in name
            }
            (root / "best.pt").write_text("through a link")
            (root / "data/labels.txt").unlink()
            (root / "train.py").write_text("edited")
            (root / "runs/new").mkdir()
            (root / "runs/new/log.txt").write_text("left")
        assert (root / ".venv").is_symlink()
        assert (
            subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, text=True)
            == f"{commit}\n"
        )
    assert listing(project.folder) == before
