"""GitHub's REST API, within a bounded time, and with the token going to its host alone."""

import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from .. import __version__
from .event import dig

_TOTAL_SECONDS = 90
_REQUEST_SECONDS = 10
# A POST that failed may have worked, so only the caller can tell whether to repeat it.
_RETRY = Retry(
    total=3,
    backoff_factor=1,
    status_forcelist=range(500, 600),
    allowed_methods=("GET", "PATCH", "DELETE"),
    respect_retry_after_header=False,
    raise_on_status=False,
)
_RATE_LIMITS = 3  # that one request waits out
_DEFAULT_LIMIT_SECONDS = 60
_MAX_REDIRECTS = 3


class ApiError(Exception):
    """The message says what went wrong. `status` is None if there was no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_have_worked(self) -> bool:
        return self.status is None or self.status >= 500


class Api:
    def __init__(self, root: str, token: str) -> None:
        self._root, self._token = root, token
        self._deadline = time.monotonic() + _TOTAL_SECONDS
        self._session = requests.Session()
        self._session.mount(root, HTTPAdapter(max_retries=_RETRY))
        self._session.auth = self._authorise  # rather than a header, which `.netrc` would replace
        self._session.headers.update(
            {
                "Accept": "application/vnd.github+json",
                "X-GitHub-Api-Version": "2022-11-28",
                "User-Agent": f"torchgate/{__version__}",
            }
        )

    @property
    def is_a_persons_token(self) -> bool:
        return self._token.startswith(("ghp_", "github_pat_", "gho_", "ghu_"))

    def call(self, method: str, path: str, body: object = None) -> Any:
        return self._parse(self._send(method, self._root + path, body))

    def pages(self, path: str) -> Iterator[Any]:
        url: str | None = f"{self._root}{path}{'&' if '?' in path else '?'}per_page=100"
        while url:
            response = self._send("GET", url, None)
            if not isinstance(items := self._parse(response), list):
                raise ApiError("GitHub's answer is not a list", response.status_code)
            yield from items
            url = response.links.get("next", {}).get("url")

    def pause(self, seconds: float, reason: ApiError) -> None:
        if time.monotonic() + seconds > self._deadline:
            raise ApiError(f"{reason}, and a wait of {seconds:.0f} s is too long", reason.status)
        time.sleep(seconds)

    def _send(self, method: str, url: str, body: object) -> requests.Response:
        for waits_left in range(_RATE_LIMITS, -1, -1):
            try:
                response = self._request(method, url, body)
            except (requests.RequestException, ValueError) as problem:
                raise ApiError(f"GitHub did not answer ({type(problem).__name__})") from problem
            if (wait := _rate_limit_wait(response)) is None or not waits_left:
                break
            self.pause(wait, self._refusal(response))
        if not response.ok:
            raise self._refusal(response)
        return response

    def _request(self, method: str, url: str, body: object) -> requests.Response:
        for _ in range(_MAX_REDIRECTS):  # a renamed repository redirects
            if urlsplit(url)[:2] != urlsplit(self._root)[:2]:
                raise ApiError("GitHub pointed to another host, which does not get the token", 300)
            if time.monotonic() > self._deadline:
                raise ApiError(f"GitHub took over {_TOTAL_SECONDS} s in all", 408)
            response = self._session.request(
                method, url, json=body, timeout=_REQUEST_SECONDS, allow_redirects=False
            )
            if not response.is_redirect:
                return response
            url = urljoin(url, response.headers["Location"])
        raise ApiError("GitHub keeps redirecting", 300)

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _refusal(self, response: requests.Response) -> ApiError:
        status = 429 if _rate_limit_wait(response) is not None else response.status_code
        try:
            words = str(dig(response.json(), "message") or response.reason)
        except ValueError:
            words = response.reason
        words = words.replace(self._token, "***")[:200].rstrip(".")
        return ApiError(f"GitHub answered {response.status_code}: {words}", status)

    @staticmethod
    def _parse(response: requests.Response) -> Any:
        try:
            return response.json() if response.content else None
        except ValueError:
            raise ApiError("GitHub's answer is not JSON") from None


def _rate_limit_wait(response: requests.Response) -> float | None:
    """The seconds to wait, or None if this is no rate limit."""
    if response.status_code not in (403, 429):
        return None
    headers = response.headers
    if (after := headers.get("retry-after", "")).isdecimal():
        return int(after)
    if headers.get("x-ratelimit-remaining") == "0":
        reset = headers.get("x-ratelimit-reset", "")
        return max(1, int(reset) - time.time() + 1) if reset.isdecimal() else _DEFAULT_LIMIT_SECONDS
    is_limit = response.status_code == 429 or "rate limit" in response.text.lower()
    return _DEFAULT_LIMIT_SECONDS if is_limit else None
