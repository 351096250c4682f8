"""Data outside git, where a change moves the pointer to it."""

import hashlib
import json
from contextlib import closing

from torchgate.repo.copying import Copier
from torchgate.repo.git import Repository
from torchgate.repo.tree import lay_out

SPEC = """
    untracked: weights.txt
    scripts:
      reads: {script: reads.py, metrics: {cost: {better: lower}}}
      other: {script: other.py, metrics: {cost: {better: lower}}}
"""


def cached(project, text, suffix="", layout="files/md5/"):
    md5 = hashlib.md5(text.encode()).hexdigest() + suffix
    project.write(f".dvc/cache/{layout}{md5[:2]}/{md5[2:]}", text)
    return md5


def test_the_base_gets_what_its_own_pointers_name(project, tmp_path_factory):
    project.write(".gitignore", ".dvc\n*.pt\ndata")
    listing = json.dumps([{"md5": cached(project, "old", layout=""), "relpath": "a/b"}])
    stage = "stages: {train: {outs: [{path: data, md5: %s}]}}"
    project.write("dvc.lock", stage % cached(project, listing, ".dir"))
    for name in ("moved", "stale", "lost"):
        md5 = "0a" * 16 if name == "lost" else cached(project, name)
        project.write(f"in/{name}.pt.dvc", f"outs: [{{md5: {md5}, path: {name}.pt}}]")
    project.write("summed.pt.sha256", "1")
    commit = project.commit()
    project.write("dvc.lock", stage % "ffff.dir")
    for name in ("moved", "stale", "lost"):
        project.write(f"in/{name}.pt.dvc", f"outs: [{{md5: ffff, path: {name}.pt}}]")
    project.write("summed.pt.sha256", "2")
    for name in ("in/moved.pt", "in/lost.pt", "summed.pt", "same.pt", "data/a/b", "data/c"):
        project.write(name, "new")
    project.write("in/stale.pt", "stale")

    tree = tmp_path_factory.mktemp("base")
    with closing(Copier()) as copier:
        sources = lay_out(Repository(project.folder), commit, tree, [], [], copier)
    files = [file for file in (*tree.rglob("*.pt"), *tree.glob("data/**/*")) if file.is_file()]
    contents = {str(file.relative_to(tree)): file.read_text() for file in files}
    assert contents == {"in/moved.pt": "moved", "data/a/b": "old", "same.pt": "new"}
    assert sources.lacking.keys() == {"in/stale.pt", "in/lost.pt", "summed.pt"}
    assert "`dvc pull`" in sources.lacking["in/stale.pt"].remedy


def test_data_that_cannot_be_had_is_missing_evidence_for_the_cases_that_read_it(project):
    project.write("torchgate.yaml", SPEC)
    project.write(".gitignore", "weights.txt")
    project.write("weights.txt", "1")
    project.write(
        "reads.py", "import glob\n[open(f) for f in glob.glob('*.txt')]\nprint(':cost,1;')"
    )
    project.write("other.py", "print(':cost,1;')")
    project.write("weights.txt.dvc", "outs: [{md5: aaa, path: weights.txt}]")
    project.commit()
    project.edit("weights.txt.dvc", "aaa", "bbb")
    run = project.torchgate("run", "--base=HEAD")
    assert (run.exit_code, run.case("other")["verdict"]) == (3, "pass")
    assert "`weights.txt.dvc` names another `weights.txt` on the base" in run.message("reads")
