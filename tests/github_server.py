"""GitHub's API on loopback. It pages and rate-limits as GitHub does, and checks our requests."""

import functools
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import jsonschema

from support import REPOSITORY

TOKEN = "ghs_0123456789abcdefghijklmnopqrstuvwxyz"
BOT = "github-actions[bot]"
DESCRIPTION = REPOSITORY / ".venv/api.github.com.json"  # `make test` takes it from @octokit/openapi
PREFIX = "/api/v3"


@functools.cache
def description():
    return json.loads(DESCRIPTION.read_text())


def check_against_description(method, path, query, body):
    api = description()
    matching = (
        item[method.lower()]
        for template, item in api["paths"].items()
        if method.lower() in item and re.fullmatch(pattern_of(template), path)
    )
    operation = next(matching, None)
    assert operation, f"GitHub has no {method} {path}"
    parameters = [
        api["components"]["parameters"][p["$ref"].split("/")[-1]] if "$ref" in p else p
        for p in operation.get("parameters", [])
    ]
    schemas = {p["name"]: p["schema"] for p in parameters if p["in"] == "query"}
    for name, value in query.items():
        jsonschema.validate(int(value) if value.isdecimal() else value, schemas[name])
    if body is not None or "requestBody" in operation:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        jsonschema.validate(body, schema | {"additionalProperties": False})


def pattern_of(template):
    return re.sub(r"{.*?}", "[^/]+", re.sub(r"{\w*(_id|_number)}", r"\\d+", template))


class GitHub:
    def __init__(self):
        self.comments, self.requests, self.faults = [], [], []
        self.head, self.source = "head", "team/models"
        self.login = BOT
        self.mishaps = []  # each (method, what happens instead), used once
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}{PREFIX}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        assert not self.faults

    def add(self, body, login=BOT):
        number = max((comment["id"] for comment in self.comments), default=0) + 1
        self.comments.append({"id": number, "body": body, "user": login and {"login": login}})
        return self.comments[-1]

    def bodies(self):
        return [c["body"] for c in self.comments if c["user"] == {"login": self.login}]

    def refuse(self, method, status, message, times=1, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.mishaps += [(method, lambda _: (status, {"message": message}, headers))] * times

    def answer_late(self, method, seconds):
        self.mishaps.append((method, lambda carry_out: (carry_out(), time.sleep(seconds))[0]))

    def _route(self, method, path, query, body):
        pull = {"number": 7, "head": {"sha": self.head, "repo": {"full_name": self.source}}}
        if body and len(body["body"]) > 65536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}, {}
        match method, path.removeprefix("/repos/team/models").split("/")[1:]:
            case "GET", ["user"] if self.login != BOT:
                return 200, {"login": self.login}, {}
            case "GET", ["pulls"]:
                return 200, [pull] * (query["head"] == f"{self.source.split('/')[0]}:topic"), {}
            case "GET", ["pulls", "7"]:
                return 200, pull, {}
            case "GET", ["issues", "7", "comments"]:
                size, page = min(100, int(query.get("per_page", 30))), int(query.get("page", 1))
                link = (
                    f"{self.url}/repositories/1/issues/7/comments?per_page={size}&page={page + 1}"
                )
                more = {"Link": f'<{link}>; rel="next"'} if len(self.comments) > size * page else {}
                return 200, self.comments[size * (page - 1) : size * page], more
            case "POST", ["issues", "7", "comments"]:
                return 201, self.add(body["body"], self.login), {}
            case "PATCH" | "DELETE", ["issues", "comments", number]:
                [comment] = [comment for comment in self.comments if comment["id"] == int(number)]
                if method == "DELETE":
                    self.comments.remove(comment)
                    return 204, None, {}
                comment.update(body)
                return 200, comment, {}
        self.faults.append(f"unexpected: {method} {path}")
        return 404, {"message": "Not Found"}, {}

    def _answer(self, method, url, headers, body):
        parts = urlsplit(url)
        path = parts.path.removeprefix(PREFIX).replace("/repositories/1", "/repos/team/models")
        query = dict(parse_qsl(parts.query))
        self.requests.append((method, path, query, body))
        if (
            headers["X-GitHub-Api-Version"] != "2022-11-28"
            or "Bearer gh" not in headers["Authorization"]
        ):
            self.faults.append(f"headers: {headers}")
        carry_out = functools.partial(self._route, method, path, query, body)
        for index, (when, mishap) in enumerate(self.mishaps):
            if when == method:
                del self.mishaps[index]
                return mishap(carry_out)
        return carry_out()

    def _handler(self):
        github = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                body = json.loads(sent) if sent else None
                status, data, headers = github._answer(self.command, self.path, self.headers, body)
                content = b"" if data is None else json.dumps(data).encode()
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(content)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PATCH = do_DELETE = respond

            def log_message(self, *_):
                pass

        return Handler
