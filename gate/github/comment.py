"""One comment for each key on a pull request, edited in place."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlencode

from .api import Api, ApiError
from .event import Event, dig

MARKER_BYTES = 100
_WORKFLOW_AUTHOR = "github-actions[bot]"
_POST_PAUSES = (1, 2)


class Stamp(NamedTuple):
    """Orders runs. An old run that is started again keeps its id."""

    run_id: int
    attempt: int


class _Posted(NamedTuple):
    id: int
    stamp: Stamp
    body: str


@dataclass(frozen=True)
class Thread:
    api: Api
    repository: str
    pull_request: int
    key: str

    def publish(self, text: str, stamp: Stamp, commit: str | None, may_start: bool) -> str:
        """Says what became of it. Without `may_start`, only an existing comment is edited."""
        if self._has_moved_on(commit):
            return "No comment: the pull request has a newer commit."
        body = f"<!-- torchgate {self._digest} {stamp.run_id} {stamp.attempt} -->\n{text}"
        ours = self._find()
        if not ours and not may_start:
            return "No comment: nothing failed."
        is_new = not ours
        ours = ours or self._post(body)  # a run beside this one may have posted too
        newest = max(ours, key=lambda comment: comment.stamp, default=None)
        is_outdated = newest is not None and newest.stamp > stamp
        wanted = newest.body if newest and is_outdated else body
        for index, comment in enumerate(ours):
            path = f"/repos/{self.repository}/issues/comments/{comment.id}"
            if index:
                with suppress(ApiError):  # the other run may have been quicker
                    self.api.call("DELETE", path)
            elif comment.body.strip() != wanted.strip():
                self.api.call("PATCH", path, {"body": wanted})
        if is_outdated:
            return "No comment: a newer run has written it."
        return "The comment is posted." if is_new else "The comment is up to date."

    def _post(self, body: str) -> list[_Posted]:
        for pause in (*_POST_PAUSES, None):
            try:
                posted = self.api.call("POST", self._comments, {"body": body})
                break
            except ApiError as error:
                if not error.may_have_worked:
                    raise
                self.api.pause(pause or 0, error)
                if ours := self._find():
                    return ours
                if pause is None:
                    raise
        with suppress(ApiError):
            # Only now is an App's login known, so its earlier comment is found only now.
            return self._find(dig(posted, "user.login"))
        return []

    def _find(self, login: str | None = None) -> list[_Posted]:
        """Oldest first. Anyone can quote a marker, so the author has to match too."""
        marker = re.compile(rf"<!-- torchgate {self._digest} (\d{{1,20}}) (\d{{1,20}}) -->")
        return sorted(
            _Posted(comment["id"], Stamp(*map(int, match.groups())), comment["body"])
            for comment in self.api.pages(self._comments)
            if dig(comment, "user.login") == (login or self._login)
            if (match := marker.match(dig(comment, "body") or ""))
        )

    def _has_moved_on(self, commit: str | None) -> bool:
        """The stamps can't show that where the newer run was green, and so wrote nothing."""
        try:
            pull = self.api.call("GET", f"/repos/{self.repository}/pulls/{self.pull_request}")
        except ApiError as error:
            if error.status in (403, 404):  # a token can be allowed to comment, and no more
                return False
            raise
        return bool(commit) and dig(pull, "head.sha") not in (None, commit)

    @cached_property
    def _login(self) -> str:
        if self.api.is_a_persons_token:  # the workflow's may not ask
            return str(dig(self.api.call("GET", "/user"), "login"))
        return _WORKFLOW_AUTHOR

    @property
    def _digest(self) -> str:
        return hashlib.sha256(self.key.encode(errors="replace")).hexdigest()[:16]

    @property
    def _comments(self) -> str:
        return f"/repos/{self.repository}/issues/{self.pull_request}/comments"


def pull_requests_of(api: Api, event: Event) -> list[int]:
    """Those whose head a `workflow_run` ran on, from nothing that the fork could have written."""
    source = str(event.field("workflow_run.head_repository.full_name"))
    head = f"{source.partition('/')[0]}:{event.field('workflow_run.head_branch')}"
    query = urlencode({"state": "open", "head": head})
    return [
        pull["number"]
        for pull in api.pages(f"/repos/{event.repository}/pulls?{query}")
        if dig(pull, "head.sha") == event.field("workflow_run.head_sha")
        if dig(pull, "head.repo.full_name") == source
    ]
