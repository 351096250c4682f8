"""Declares the keys of a script: a user's own benchmark, gated by the metrics that it prints."""

from ...records import MetricRule
from ...units import snake_case
from ..syntax import scalars
from ..syntax.containers import Key, Named, Section, Settings
from ..syntax.document import Document
from ..syntax.scalars import choice

METRIC = Section(
    {
        "better": Key(choice(["higher", "lower"]), "Which way is an improvement.", required=True),
        "target": Key(scalars.NUMBER, "The worst value that passes, on any machine."),
        "change": Key(
            scalars.FRACTION,
            "By how much it may be worse than on the base or in the baseline. By default, the "
            "`slowdown` threshold, unless there is a `target`.",
        ),
    }
)

SCRIPT_KEYS = {
    "script": Key(scalars.SCRIPT, "Gets each parameter as `--name value`.", required=True),
    "metrics": Key(Named(METRIC), "What it must print, as `:name,value;`.", required=True),
}


def metric_rules(
    script: Settings, slowdown: float, where: str, document: Document
) -> tuple[MetricRule, ...]:
    """Returns a rule for each metric. One with no `target` or `change` may worsen by `slowdown`."""
    rules: dict[str, MetricRule] = {}
    for name, metric in (script["metrics"] or {}).items():
        if snake_case(name) in rules or set(name) & set(":,;"):
            cause = f"`{name}` has `:`, `,` or `;`, or is too like another name. Rename it."
            document.report(script.entries["metrics"].value, f"{where}.metrics: {cause}")
        default_change = slowdown if metric["target"] is None else None
        change = metric.given.get("change", default_change)
        is_higher = metric["better"] == "higher"
        rules[snake_case(name)] = MetricRule(name, is_higher, metric["target"], change)
    return tuple(rules.values())
