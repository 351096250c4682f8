import time

import pytest

from github_server import DESCRIPTION, TOKEN, GitHub, check_against_description
from torchgate.github import api as client
from torchgate.github.api import Api, ApiError
from torchgate.github.comment import Stamp, Thread, pull_requests_of
from torchgate.github.event import Event


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The client's clock, which only its own pauses move."""
    waited = []

    class Clock:
        sleep = waited.append
        monotonic = staticmethod(lambda: sum(waited))
        time = staticmethod(lambda: 1000)

    monkeypatch.setattr(client, "time", Clock)
    monkeypatch.setattr("urllib3.util.retry.time", Clock)
    return waited


def publish(github, text, run=1, attempt=1, key="job", commit="head", may_start=True, token=TOKEN):
    thread = Thread(Api(github.url, token), "team/models", 7, key)
    return thread.publish(text, Stamp(run, attempt), commit, may_start=may_start)


def texts(github):
    return [body.partition("\n")[2] for body in github.bodies()]


def test_one_comment_is_edited_in_place_also_from_the_third_page(github):
    for _ in range(250):
        github.add("looks good", login=None)
    publish(github, "red")
    publish(github, "green", run=2)
    assert texts(github) == ["green"]


def test_a_quoted_marker_is_not_ours(github):
    publish(github, "red")
    github.comments[0]["user"]["login"] = "someone"
    publish(github, "green", run=2)
    assert github.comments[0]["body"].endswith("red") and texts(github) == ["green"]


def test_a_persons_token_finds_its_own_comment(github):
    github.login = "someone"
    for run in (1, 2):
        publish(github, f"run {run}", run, token="ghp_personal")
    assert texts(github) == ["run 2"]


def test_an_apps_token_ends_up_with_one_comment_too(github):
    github.login = "some-app[bot]"
    for run in (1, 2):
        publish(github, f"run {run}", run)
    assert texts(github) == ["run 2"]


def test_each_key_has_its_comment(github):
    for key in ("cpu", "gpu -->", "cpu"):
        publish(github, key, key=key)
    assert texts(github) == ["cpu", "gpu -->"]


def test_an_older_run_never_overwrites_a_newer_one(github):
    publish(github, "new", run=10)
    assert "a newer run" in publish(github, "old, run again", run=9, attempt=5)
    assert "a newer commit" in publish(github, "old", run=11, commit="earlier")
    assert texts(github) == ["new"]
    publish(github, "retried", run=10, attempt=2)
    assert texts(github) == ["retried"]


def test_on_failure_starts_no_comment_but_turns_one_green(github):
    publish(github, "green", may_start=False)
    assert texts(github) == []
    publish(github, "red", run=2)
    publish(github, "green", run=3, may_start=False)
    assert texts(github) == ["green"]


def test_two_runs_that_post_at_once_leave_the_newer_ones_comment(github):
    github.mishaps.append(("POST", lambda post: (post(), publish_copy(github))[0]))
    publish(github, "older", run=1)
    assert texts(github) == ["newer"]


def publish_copy(github):
    github.add(github.bodies()[0].replace(" 1 1 -->", " 2 1 -->").replace("older", "newer"))


def test_a_post_that_timed_out_but_worked_is_not_repeated(github, monkeypatch):
    monkeypatch.setattr(client, "_REQUEST_SECONDS", 1)
    github.answer_late("POST", 1.5)
    publish(github, "red")
    assert texts(github) == ["red"]
    assert [method for method, *_ in github.requests].count("POST") == 1
    time.sleep(0.6)


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(
    ("status", "message", "headers", "wait"),
    [
        (500, "Server Error", {}, 1),
        (429, "slow down", {"retry_after": "7"}, 7),
        (403, "API rate limit", {"x_ratelimit_remaining": "0", "x_ratelimit_reset": "1020"}, 21),
        (403, "You have exceeded a secondary rate limit", {}, 60),
    ],
)
def test_a_passing_fault_is_waited_out(github, waits, method, status, message, headers, wait):
    github.refuse(method, status, message, **headers)
    publish(github, "red")
    is_at_once = (method, status) == ("GET", 500)
    assert (texts(github), waits) == (["red"], [] if is_at_once else [wait])


@pytest.mark.parametrize(
    ("status", "headers", "posts", "cause"),
    [
        (403, {}, 1, "403: no, \\*\\*\\*"),
        (429, {"retry_after": "3600"}, 1, "a wait of 3600 s is too long"),
        (502, {}, 3, "502"),
    ],
)
def test_a_lasting_fault_is_explained_in_bounded_time(github, waits, status, headers, posts, cause):
    github.refuse("POST", status, f"no, {TOKEN}", times=99, **headers)
    with pytest.raises(ApiError, match=cause):
        publish(github, "red")
    assert [method for method, *_ in github.requests].count("POST") == posts and sum(waits) < 90


@pytest.mark.parametrize("header", ["Location", "Link"])
def test_the_token_follows_no_pointer_to_another_host(github, header):
    other = GitHub()
    target = f"{other.url}/repos/team/models/issues/7/comments"
    answer = (301, {}, {header: target})
    if header == "Link":
        answer = (200, [], {header: f'<{target}>; rel="next"'})
    github.mishaps += [("GET", lambda get: get()), ("GET", lambda _: answer)]
    with pytest.raises(ApiError, match="another host"):
        publish(github, "red")
    other.close()
    assert other.requests == []


@pytest.mark.skipif(not DESCRIPTION.exists(), reason="`make test` fetches it, if npm is there")
def test_every_kind_of_request_is_in_githubs_own_description(github):
    github.login = "someone"
    publish(github, "older", token="ghp_personal")
    github.add(github.bodies()[0], "someone")
    publish(github, "newer", run=2, token="ghp_personal")
    payload = {"workflow_run": {"head_repository": {"full_name": "a/b"}, "head_branch": "c"}}
    event = Event("workflow_run", payload, "", "team/models", "", "", "", 1, 1)
    pull_requests_of(Api(github.url, TOKEN), event)
    assert {method for method, *_ in github.requests} == {"GET", "POST", "PATCH", "DELETE"}
    for request in github.requests:
        check_against_description(*request)
    with pytest.raises(AssertionError):
        check_against_description("PATCH", "/repos/team/models/issues/7/comments", {}, {})
