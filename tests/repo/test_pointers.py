"""Data outside git, where a change moves the pointer to it."""

import hashlib
import json
from contextlib import closing

from torchgate.engine.provenance import with_lacking_data
from torchgate.records import Duel, Measurement
from torchgate.repo.copying import Copier
from torchgate.repo.git import Repository
from torchgate.repo.tree import lay_out


def cached(project, text, suffix="", layout="files/md5/"):
    md5 = hashlib.md5(text.encode()).hexdigest() + suffix
    project.write(f".dvc/cache/{layout}{md5[:2]}/{md5[2:]}", text)
    return md5


def test_the_base_gets_what_its_own_pointers_name_or_evidence_is_missing(project, tmp_path_factory):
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

    untracked = [project.folder / "in/lost.pt"]
    tree = tmp_path_factory.mktemp("base")
    with closing(Copier()) as copier:
        sources = lay_out(Repository(project.folder), commit, tree, untracked, [], copier)
    files = [file for file in (*tree.rglob("*.pt"), *tree.glob("data/**/*")) if file.is_file()]
    contents = {str(file.relative_to(tree)): file.read_text() for file in files}
    assert contents == {"in/moved.pt": "moved", "data/a/b": "old", "same.pt": "new"}
    assert sources.lacking.keys() == {"in/stale.pt", "in/lost.pt", "summed.pt"}
    assert "`dvc pull`" in sources.lacking["in/stale.pt"].remedy

    def gap_of_a_case_that_reads(name):
        found = Measurement(duel=Duel(), reads=(str(project.folder / name),))
        return with_lacking_data(found, sources).duel.no_base

    assert "`in/lost.pt.dvc` names another" in gap_of_a_case_that_reads("in/lost.pt").cause
    assert not gap_of_a_case_that_reads("in/moved.pt")
