"""Exported models that outlive their case."""

import shutil
from pathlib import Path

from ...protocol import Job, artifact_folder
from ...system.files import access, slug

_FOLDER = "artifacts"


def keep_artifact(job: Job) -> str | None:
    """Where in `--out` the case's exported model now is, if it has one."""
    source, name = artifact_folder(job.cache), f"{_FOLDER}/{slug(job.case.id)}"
    if not any(source.glob("*")):
        return None
    with access(target := Path(job.out, name), "write"):
        shutil.copytree(source, target, dirs_exist_ok=True)
    return name
