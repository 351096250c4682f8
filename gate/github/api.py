"""A client for GitHub's REST API that ends in bounded time and sends the token to one host only."""

import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from .. import __version__
from .event import dig

# A choice: room to wait out one rate limit, while an outage holds the job up only briefly.
_TOTAL_SECONDS = 90
# A choice: short enough that a request which hangs can be retried within the total.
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
# A choice: how many rate limits one request waits out, if the total time allows.
_MAX_RATE_LIMIT_WAITS = 3
# GitHub's documentation asks for a minute's wait where no header says how long.
_DEFAULT_LIMIT_SECONDS = 60
# A choice: a renamed repository takes one redirect, and a loop has to end.
_MAX_REDIRECTS = 3
_PAGE_SIZE = 100  # the most that GitHub allows
_SHOWN_CHARACTERS = 200  # a choice: enough of GitHub's message for a one-line warning
# GitHub's prefixes for personal, fine-grained, OAuth and App user tokens.
_PERSONAL_PREFIXES = ("ghp_", "github_pat_", "gho_", "ghu_")


class ApiError(Exception):
    """A request failed. `status` is an HTTP status, or None if there was no usable answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_have_worked(self) -> bool:
        return self.status is None or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR


class Api:
    def __init__(self, root: str, token: str) -> None:
        self._root = root
        self._token = token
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
        return self._token.startswith(_PERSONAL_PREFIXES)

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Sends a request, and returns the JSON of its answer, or None if that is empty."""
        return self._parse(self._send(method, self._root + path, body))

    def pages(self, path: str) -> Iterator[Any]:
        """Yields the items of a list, from all of its pages."""
        separator = "&" if "?" in path else "?"
        url: str | None = f"{self._root}{path}{separator}per_page={_PAGE_SIZE}"
        while url:
            response = self._send("GET", url, None)
            items = self._parse(response)
            if not isinstance(items, list):
                raise ApiError("GitHub's answer is not a list", response.status_code)
            yield from items
            url = response.links.get("next", {}).get("url")

    def pause(self, seconds: float, reason: ApiError) -> None:
        """Sleeps, or raises with `reason` if that would pass the deadline."""
        if time.monotonic() + seconds > self._deadline:
            raise ApiError(f"{reason}, and a wait of {seconds:.0f} s is too long", reason.status)
        time.sleep(seconds)

    def _send(self, method: str, url: str, body: object) -> requests.Response:
        """Returns a successful response, waiting out rate limits, or raises `ApiError`."""
        for waits_left in range(_MAX_RATE_LIMIT_WAITS, -1, -1):
            try:
                response = self._request(method, url, body)
            except (requests.RequestException, ValueError) as problem:
                raise ApiError(f"GitHub did not answer ({type(problem).__name__})") from problem
            wait = _rate_limit_wait(response)
            if wait is None or not waits_left:
                break
            self.pause(wait, self._refusal(response))
        if not response.ok:
            raise self._refusal(response)
        return response

    def _request(self, method: str, url: str, body: object) -> requests.Response:
        """Follows redirects itself, to check each address before the token goes there."""
        for _ in range(_MAX_REDIRECTS):
            if _origin(url) != _origin(self._root):
                raise ApiError(
                    "GitHub pointed to another host, which does not get the token",
                    HTTPStatus.MULTIPLE_CHOICES,
                )
            if time.monotonic() > self._deadline:
                raise ApiError(
                    f"GitHub took over {_TOTAL_SECONDS} s in all", HTTPStatus.REQUEST_TIMEOUT
                )
            response = self._session.request(
                method, url, json=body, timeout=_REQUEST_SECONDS, allow_redirects=False
            )
            if not response.is_redirect:
                return response
            url = urljoin(url, response.headers["Location"])
        raise ApiError("GitHub keeps redirecting", HTTPStatus.MULTIPLE_CHOICES)

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _refusal(self, response: requests.Response) -> ApiError:
        status = response.status_code
        if _rate_limit_wait(response) is not None:  # its 403 would read as a missing permission
            status = HTTPStatus.TOO_MANY_REQUESTS
        try:
            words = str(dig(response.json(), "message") or response.reason)
        except ValueError:
            words = response.reason
        words = words.replace(self._token, "***")[:_SHOWN_CHARACTERS].rstrip(".")
        return ApiError(f"GitHub answered {response.status_code}: {words}", status)

    @staticmethod
    def _parse(response: requests.Response) -> Any:
        try:
            return response.json() if response.content else None
        except ValueError:
            raise ApiError("GitHub's answer is not JSON") from None


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc


def _rate_limit_wait(response: requests.Response) -> float | None:
    """Returns the seconds to wait, or None if the response is no rate limit."""
    if response.status_code not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    headers = response.headers
    after = headers.get("retry-after", "")
    if after.isdecimal():
        return int(after)
    if headers.get("x-ratelimit-remaining") == "0":
        reset = headers.get("x-ratelimit-reset", "")
        return max(1, int(reset) - time.time() + 1) if reset.isdecimal() else _DEFAULT_LIMIT_SECONDS
    if (
        response.status_code == HTTPStatus.TOO_MANY_REQUESTS
        or "rate limit" in response.text.lower()
    ):
        return _DEFAULT_LIMIT_SECONDS
    return None
