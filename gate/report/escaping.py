"""Keeps users' text as text, and their secrets masked, in a terminal, a CI log and markdown."""

import re

from ..system.masking import mask

_ANSI_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Controls other than tab and newline, line separators, and what UTF-8 or XML can't hold.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_MARKUP = re.compile(
    r"[\\`*\[\]~$&|]"
    r"|<(?=\S)"
    r"|(?<![^\W_])_|_(?![^\W_])"  # inside a word, an underscore is harmless
    r"|^[-+#>]"  # what would start a list, heading or quote
)
# Where GitHub would see a mention, an issue or an address.
_AUTOMATIC = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)|(?<=GH)(?=-\d)", re.I)
# Choices, in characters: room for a long message or a log's end, but not for filling a report.
_MAX_LINE = 1500
_MAX_BLOCK = 10_000


def printable(text: str) -> str:
    """Drops colour codes, masks secrets, and replaces control characters with `?`."""
    return _CONTROL.sub("?", mask(_ANSI_SEQUENCE.sub("", text)))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def for_log(text: str) -> str:
    """Makes text printable, and breaks up `::` and `##[`, which GitHub's runner would obey."""
    text = printable(text)
    if "::" in text:
        text = re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1: ", text)
    return text.replace("##[", "## [")


def code(text: str) -> str:
    """Returns the text as inline code in markdown, whatever backticks it holds."""
    text = shortened(printable(text), _MAX_LINE).replace("\n", " ")
    ticks = "`" * (_longest_tick_run(text) + 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}" if text else ""


def code_block(text: str, language: str = "text", most: int = _MAX_BLOCK) -> str:
    text = shortened(printable(text), most)
    fence = "`" * max(3, _longest_tick_run(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def prose(text: str) -> str:
    """Returns the text as one line of markdown, in which only `backticks` keep their meaning."""
    line = shortened(" ".join(printable(text).split()), _MAX_LINE)
    parts = re.split(r"(?<!`)`([^`]+)`(?!`)", line)  # every second part was in backticks
    return "".join(code(part) if index % 2 else _plain(part) for index, part in enumerate(parts))


def table_cell(markdown: str) -> str:
    """Escapes pipes, at which a table splits before it reads anything else, even inside code."""
    return markdown.replace("|", "\\|")


def _plain(text: str) -> str:
    text = _AUTOMATIC.sub("\N{ZERO WIDTH SPACE}", text)
    text = _MARKUP.sub(lambda match: "&#124;" if match[0] == "|" else f"\\{match[0]}", text)
    return re.sub(r"^([0-9]+)([.)])(?= |$)", r"\1\\\2", text)  # nor a numbered list


def _longest_tick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
