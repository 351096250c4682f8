import os
import re
import shlex
from dataclasses import replace
from html import unescape
from pathlib import Path

import cmarkgfm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from support import make_case, make_duel, make_evidence, make_row, make_run
from torchgate.judge import judge_case, judge_orphan
from torchgate.records import (
    Cause,
    CiRun,
    Failure,
    Gap,
    Invocation,
    Loosening,
    Results,
    ResultsChange,
    Run,
    Status,
    codec,
)
from torchgate.report.console import Console
from torchgate.report.escaping import prose
from torchgate.report.markdown import render_comment, render_summary
from torchgate.report.offers import from_code
from torchgate.report.shell import command

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = "a|b` <img src=x> [c](d) **e** @team #1 http://a.b www.c.d ##[error]f ``` </details>"


def result(name, thresholds=None, **measured):
    return judge_case(make_evidence([make_row()], thresholds, make_case(name), **measured))


def mixed_run():
    crash = Failure(Status.FAIL_TO_RUN, "the process died of SIGABRT")
    return make_run(
        result("encoder"),
        result("lighter", memory=10**6),
        result("tagger", {"speedup": 2}),
        result("decoder", graph_breaks=1),
        result("noisy", speedups=[1.3, 1.5, 1.5, 1.7]),
        result("crasher", failure=crash, log="logs/crasher.log", log_tail="double free"),
        result("huge", failure=Failure(Status.SKIPPED, "needs 80 GB")),
        judge_orphan(make_row()),
    )


def assert_golden(name, text):
    text = re.sub(r"(--cause \w+)\.\S+", r"\1.CODE", text)  # each zlib compresses in its own way
    path = Path(__file__).with_name("golden") / name
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


def test_the_summary_of_a_failed_run():
    assert_golden("failed.md", render_summary(mixed_run()))


def test_the_summary_of_a_passed_run():
    assert_golden("passed.md", render_summary(make_run(result("lighter", memory=10**6))))


def test_the_comment_of_a_duel():
    run = make_run(
        result("encoder", duel=make_duel()),
        result("ranker", duel=make_duel([1.17, 1.18, 1.18, 1.19])),
        result("decoder", graph_breaks=1, duel=make_duel()),
        result(
            "tagger",
            duel=make_duel(no_base=Gap("the case is new since the base", is_expected=True)),
        ),
    )
    ci = CiRun("https://github.com", "team/models", 100, "torchgate-out")
    loosened = (Loosening("encoder/cpu", "encoder", "`slowdown` went from 0.05 to 0.2"),)
    run = replace(run, invocation=replace(run.invocation, ci=ci), base_commit="4f2a" * 10)
    assert_golden("comment.md", render_comment(replace(run, loosened=loosened)))


@pytest.mark.parametrize(("render", "limit"), [(render_summary, 2**20), (render_comment, 65536)])
@pytest.mark.parametrize("padding", [0, 3000])
def test_a_thousand_failures_fit_with_the_worst_kept_and_the_rest_counted(render, limit, padding):
    def failing(n):
        return result(f"m{n}-{'é' * padding}", {"speedup": 2}, speedups=[1 + n / 2000] * 4)

    text = render(make_run(*map(failing, range(1000))))
    shown = [int(n) for n in re.findall(r"(?m)^\| \*\*`m(\d+)", text)]
    assert len(text.encode()) <= limit and shown and shown == list(range(len(shown)))
    assert len(shown) == 1000 or f"{1000 - len(shown)} more cases left out" in text


def test_thirty_cases_with_one_cause_are_one_finding_and_one_command(capsys):
    def moved(number, cause):
        change = ResultsChange(Results.CHANGED, size=(number + 1) / 100)
        case = result(f"m{number}", duel=make_duel(results=change))
        return replace(case, findings=tuple(replace(f, cause=cause) for f in case.findings))

    shared = [moved(number, Cause("Block", "layers.py", 3)) for number in range(30)]
    run = make_run(*shared, moved(70, Cause("Head", "head.py", 9)))
    Console().show_run(run)
    for text in (capsys.readouterr().out, render_summary(run), render_comment(run)):
        assert text.count("torchgate accept") == 2 and "30 cases of 30 models" in text
    assert re.findall(r"(?m)^\| \*\*.* by (\d+)%", text) == ["30", "71"]
    offers = map(from_code, re.findall(r"--cause (\S+)", text))
    assert [len(offer.change.cases) for offer in offers] == [30, 1]


def test_an_empty_column_is_left_out():
    summary = render_summary(make_run(result("eager", compilation=None)))
    assert "| Peak memory |" in summary and "Compile time" not in summary


def test_the_console_of_a_failed_run(capsys):
    console, run = Console(), mixed_run()
    for case in run.cases:
        console.show_case(case)
    console.show_run(run)
    assert_golden("failed.txt", capsys.readouterr().out)


def test_a_run_survives_json():
    assert codec.loads(Run, codec.dumps(mixed_run())) == mixed_run()


@pytest.fixture
def hostile_run():
    failure = Failure(Status.FAIL_TO_RUN, f"{HOSTILE}\n::error::g")
    tail = f"::error::h\n```\n\x1b[31m{HOSTILE}"
    return make_run(result(HOSTILE, failure=failure, log="a.log", log_tail=tail))


@pytest.mark.parametrize("render", [render_summary, render_comment])
def test_users_text_stays_text_in_markdown(hostile_run, render):
    unsafe = cmarkgfm.Options.CMARK_OPT_UNSAFE  # GitHub's own parser, with raw HTML let through
    html = cmarkgfm.github_flavored_markdown_to_html(render(hostile_run), unsafe)
    assert html.count("<td>") == 3
    assert html.count("<details>") == html.count("</details>")
    assert "<img" not in html and "<a " not in html and "<strong>e" not in html
    assert f"<code>{HOSTILE}</code>" in unescape(html.split("<td>")[1])
    assert "@team" not in re.sub(r"<code.*?</code>", "", html, flags=re.DOTALL)


def test_users_text_is_never_a_workflow_command(hostile_run, capsys):
    Console().show_run(hostile_run)
    output = capsys.readouterr().out
    assert "##[" not in output and "\x1b" not in output
    assert not re.search(r"^\s*::", output, re.MULTILINE)


@given(st.text("\\*_[]()<>!&;#@|~$-+=.1 a", min_size=1).filter(str.strip))
def test_prose_renders_as_itself(text):
    html = MARKDOWN.render(prose(text)).strip()
    assert html.count("<") == 2
    shown = unescape(html.removeprefix("<p>").removesuffix("</p>"))
    assert shown.replace("\N{ZERO WIDTH SPACE}", "") == " ".join(text.split())


def test_commands_are_quoted_for_the_shell():
    words = shlex.split(command("run", Invocation("my spec.yaml", "o'ut"), ["a[b=$(c)]"]))
    assert words == ["torchgate", "run", "my spec.yaml", "--out", "o'ut", "--only", "a[b=$(c)]"]
