"""The workflow run that this process is a step of, and the base that its event implies.

The base is the commit that a change is made on, which the change is compared with.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import ActionError
from ..records import CiRun
from ..repo.git import Repository
from ..system.files import read_bytes


@dataclass(frozen=True)
class Event:
    name: str  # such as `push` or `pull_request`
    payload: object  # the JSON that GitHub sent with the event
    ref: str
    repository: str
    server: str
    api: str
    job: str  # as WORKFLOW/JOB
    run_id: int
    attempt: int

    @classmethod
    def current(cls) -> "Event":
        """Reads the event from the runner's GITHUB_ variables."""

        def variable(name: str, default: str = "") -> str:
            return os.environ.get(f"GITHUB_{name}") or default

        path = variable("EVENT_PATH")
        try:
            return cls(
                name=variable("EVENT_NAME"),
                payload=json.loads(read_bytes(Path(path), limits.RESULTS_BYTES)) if path else {},
                ref=variable("REF"),
                repository=variable("REPOSITORY"),
                server=variable("SERVER_URL", "https://github.com"),
                api=variable("API_URL", "https://api.github.com").rstrip("/"),
                job=f"{variable('WORKFLOW')}/{variable('JOB')}",
                run_id=int(variable("RUN_ID", "0")),
                attempt=int(variable("RUN_ATTEMPT", "1")),
            )
        except ValueError as error:
            raise ActionError(f"The runner's event or variables are damaged: {error}.") from error

    def field(self, path: str) -> Any:
        """Returns the payload's value under dotted keys, or None."""
        return dig(self.payload, path)

    @property
    def pull_request(self) -> int | None:
        number = self.field("pull_request.number") or self.field("number")
        return number if self.name == "pull_request" and isinstance(number, int) else None

    @property
    def is_from_fork(self) -> bool:
        return self.field("pull_request.head.repo.full_name") not in (None, self.repository)

    def ci_run(self, artifact: str) -> CiRun | None:
        """Returns what reports need to link to this run, or None outside a workflow."""
        commit = str(self.field("pull_request.head.sha") or "")
        run = CiRun(self.server, self.repository, self.run_id, artifact, commit)
        return run if self.run_id else None

    @property
    def is_release(self) -> bool:
        ref = self.ref or self.field("ref") or ""
        return self.name == "release" or (
            self.name != "pull_request" and ref.startswith("refs/tags/")
        )

    @property
    def has_base(self) -> bool:
        return self.name in ("pull_request", "merge_group", "push")

    def base(self, repository: Repository) -> str | None:
        """Returns the commit that this change is made on, or None if there is none."""
        if self.name == "merge_group":
            return repository.commit(str(self.field("merge_group.base_sha")))
        if self.name == "pull_request":
            parents = repository.parents()
            head = self.field("pull_request.head.sha")
            # The checkout is GitHub's merge as a rule. The payload's base can be stale.
            if len(parents) == 2 and repository.commit("HEAD") != head:
                return repository.commit(parents[0])
            return repository.merge_base(str(self.field("pull_request.base.sha")))
        before = str(self.field("before") or "")
        if before.strip("0"):  # it is all zeros for a new branch
            return repository.commit(before)
        default = self.field("repository.default_branch")
        if not default or self.ref == f"refs/heads/{default}":
            return None
        return repository.merge_base(f"origin/{default}")


def dig(data: object, path: str) -> Any:
    """Returns the value under dotted keys, such as `user.login`, or None."""
    for key in path.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data
