"""Keeps one comment for each key on a pull request, and edits it in place.

A key tells one job's comment from another's. The comment starts with a hidden marker, which holds
the key's digest and the stamp of the run that wrote it, so an older run never overwrites a newer.
"""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlencode

from .api import Api, ApiError
from .event import Event, dig

# The room to leave for the marker, whose line is at most 78 bytes long.
MARKER_BYTES = 100
_WORKFLOW_AUTHOR = "github-actions[bot]"
# A choice: the seconds before each retry of a failed POST, in which it may still show up.
_POST_PAUSES = (1, 2)


class Stamp(NamedTuple):
    """A stamp orders workflow runs. An old run that is started again keeps its id."""

    run_id: int
    attempt: int


class _Posted(NamedTuple):
    id: int
    stamp: Stamp
    body: str


@dataclass(frozen=True)
class Thread:
    """A thread is the place of one key's comment on one pull request."""

    api: Api
    repository: str
    pull_request: int
    key: str

    def publish(self, text: str, stamp: Stamp, commit: str | None, *, may_start: bool) -> str:
        """Posts or edits the comment, and returns a line for the log that says what happened.

        `commit` is the one that the run tested. Without `may_start`, no new comment is posted.
        """
        if self._has_moved_on(commit):
            return "No comment: the pull request has a newer commit."
        body = f"<!-- torchgate {self._digest} {stamp.run_id} {stamp.attempt} -->\n{text}"
        ours = self._find()
        if not ours and not may_start:
            return "No comment: nothing failed."
        is_new = not ours
        if is_new:
            ours = self._post(body)  # a run beside this one may have posted too
        newest = max(ours, key=lambda comment: comment.stamp, default=None)
        if newest and newest.stamp > stamp:
            self._keep_one(ours, newest.body)
            return "No comment: a newer run has written it."
        if ours:
            self._keep_one(ours, body)
        return "The comment is posted." if is_new else "The comment is up to date."

    def _keep_one(self, comments: list[_Posted], body: str) -> None:
        """Gives the oldest of the comments this body, and deletes the others."""
        oldest, *duplicates = comments
        path = f"/repos/{self.repository}/issues/comments"
        if oldest.body.strip() != body.strip():
            self.api.call("PATCH", f"{path}/{oldest.id}", {"body": body})
        for duplicate in duplicates:
            with suppress(ApiError):  # the other run may have been quicker
                self.api.call("DELETE", f"{path}/{duplicate.id}")

    def _post(self, body: str) -> list[_Posted]:
        """Posts a comment, and returns all of this key's comments that can then be found.

        A POST that failed may have worked, so it is repeated only if no comment has appeared.
        """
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
        """Returns this key's comments, the oldest first."""
        marker = re.compile(rf"<!-- torchgate {self._digest} (\d{{1,20}}) (\d{{1,20}}) -->")
        found = []
        for comment in self.api.pages(self._comments):
            if dig(comment, "user.login") != (login or self._login):  # anyone can quote a marker
                continue
            if match := marker.match(dig(comment, "body") or ""):
                stamp = Stamp(run_id=int(match[1]), attempt=int(match[2]))
                found.append(_Posted(comment["id"], stamp, comment["body"]))
        return sorted(found)

    def _has_moved_on(self, commit: str | None) -> bool:
        """Returns whether the pull request's head is another commit than `commit`.

        The stamps can't show that where the newer run passed, and so wrote nothing.
        """
        try:
            pull = self.api.call("GET", f"/repos/{self.repository}/pulls/{self.pull_request}")
        except ApiError as error:
            if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                return False  # a token can be allowed to comment, and no more
            raise
        return bool(commit) and dig(pull, "head.sha") not in (None, commit)

    @cached_property
    def _login(self) -> str:
        if self.api.is_a_persons_token:  # a workflow's token may not ask who it is
            return str(dig(self.api.call("GET", "/user"), "login"))
        return _WORKFLOW_AUTHOR

    @property
    def _digest(self) -> str:
        return hashlib.sha256(self.key.encode(errors="replace")).hexdigest()[:16]

    @property
    def _comments(self) -> str:
        return f"/repos/{self.repository}/issues/{self.pull_request}/comments"


def pull_requests_of(api: Api, event: Event) -> list[int]:
    """Returns the numbers of the open pull requests whose head a `workflow_run` ran on.

    It asks GitHub, and so relies on no file that a fork could have written.
    """
    source = str(event.field("workflow_run.head_repository.full_name"))
    owner = source.partition("/")[0]
    head = f"{owner}:{event.field('workflow_run.head_branch')}"
    query = urlencode({"state": "open", "head": head})
    return [
        pull["number"]
        for pull in api.pages(f"/repos/{event.repository}/pulls?{query}")
        if dig(pull, "head.sha") == event.field("workflow_run.head_sha")
        if dig(pull, "head.repo.full_name") == source
    ]
