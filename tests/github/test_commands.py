from pathlib import Path

from torchgate.github.commands import Annotation, annotate, set_outputs


def test_annotations_keep_the_first_within_the_limits_and_count_the_rest(capsys):
    annotate(
        "error", [Annotation("\n" * 5000, f"m{n}", Path("a.yaml"), n + 1) for n in range(1000)]
    )
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 10 and max(map(len, lines)) <= 4096
    assert lines[0].startswith("::error file=a.yaml,line=1,title=m0::")
    assert "991 more annotations left out" in lines[-1]


def test_users_text_stays_text_in_an_annotation(capsys):
    annotate("error", [Annotation("5%\r\n::stop-commands::x ##[group]", "a,line=9::b")])
    expected = "::error title=a%2Cline=9%3A%3Ab::5%25%0D%0A::stop-commands::x ## [group]\n"
    assert capsys.readouterr().out == expected


def test_an_output_of_several_lines_cannot_set_another(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    set_outputs({"out": "a\nverdict=pass"})
    first, *value, last = (tmp_path / "output").read_text().splitlines()
    assert (first, value) == (f"out<<{last}", ["a", "verdict=pass"])
