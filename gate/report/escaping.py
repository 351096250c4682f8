"""Keeps users' text as text, and their secrets masked, in a terminal, a CI log and markdown."""

import re

from ..system.masking import mask

_ANSI_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_MARKUP = re.compile(
    r"[\\`*\[\]~$&|]"
    r"|<(?=\S)"
    r"|(?<![^\W_])_|_(?![^\W_])"  # inside a word, an underscore is harmless
    r"|^[-+#>]"  # what would start a list, heading or quote
)
# Where GitHub would see a mention, an issue or an address.
_AUTOMATIC = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)|(?<=GH)(?=-\d)", re.I)
_MAX_LINE, _MAX_BLOCK = 1500, 10_000


def printable(text: str) -> str:
    return _CONTROL.sub("?", mask(_ANSI_SEQUENCE.sub("", text)))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def for_log(text: str) -> str:
    """Without the two spellings that GitHub's runner would obey as a workflow command."""
    if "::" in (text := printable(text)):
        text = re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1: ", text)
    return text.replace("##[", "## [")


def code(text: str) -> str:
    text = shortened(printable(text), _MAX_LINE).replace("\n", " ")
    ticks = "`" * (_longest_tick_run(text) + 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}" if text else ""


def code_block(text: str, language: str = "text") -> str:
    text = shortened(printable(text), _MAX_BLOCK)
    fence = "`" * max(3, _longest_tick_run(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def prose(text: str) -> str:
    """One line of markdown, in which only `backticks` keep their meaning."""
    line = shortened(" ".join(printable(text).split()), _MAX_LINE)
    parts = re.split(r"(?<!`)`([^`]+)`(?!`)", line)
    return "".join(code(part) if index % 2 else _plain(part) for index, part in enumerate(parts))


def table_cell(markdown: str) -> str:
    """A table splits at pipes before it reads anything else, even inside code."""
    return markdown.replace("|", "\\|")


def _plain(text: str) -> str:
    text = _AUTOMATIC.sub("\N{ZERO WIDTH SPACE}", text)
    text = _MARKUP.sub(lambda match: "&#124;" if match[0] == "|" else f"\\{match[0]}", text)
    return re.sub(r"^([0-9]+)([.)])(?= |$)", r"\1\\\2", text)  # nor a numbered list


def _longest_tick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
