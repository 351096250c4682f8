"""Makes the cases of an entry under `scripts`, and checks that its keys fit together."""

from collections.abc import Iterator

from ..records import Check, Demand, ScriptCase, Thresholds
from .keys.scripts import metric_rules, timing_rules
from .references import check_files
from .syntax.containers import Settings
from .syntax.document import Document, suggest
from .targets import Target, choose, thresholds_in
from .variants import variants_of


def script_cases(
    name: str, script: Settings, spec: Settings, targets: list[Target], document: Document
) -> Iterator[ScriptCase]:
    where = f"scripts.{name}"
    _check_keys(name, script, spec, document)
    model = _model_of(name, script, spec, targets, document)
    steps = model.steps if model else script["steps"]
    results, is_timed = _demand(script), Check.PERFORMANCE in script["checks"]
    chosen = choose(targets, script, where, document) if script["devices"] else targets[:1]
    for device in dict.fromkeys(target.device for target in chosen):
        settings = spec["devices"][device.label] if spec["devices"] else spec
        thresholds = Thresholds.of(thresholds_in(spec) | thresholds_in(settings))
        rules = metric_rules(script, thresholds.slowdown, where, document)
        if is_timed:
            rules += timing_rules(steps, thresholds)
        checks = {Check.CORRECTNESS: results is not Demand.IGNORE, Check.PERFORMANCE: bool(rules)}
        for title, params in variants_of(name, script):
            yield ScriptCase(
                id=f"{title}/{device.label}/script",
                name=name,
                script=script["script"] or "",
                commands=script["command"] or (),
                params=params,
                device=device,
                checks=tuple(check for check, is_made in checks.items() if is_made),
                block_inconclusive=thresholds.block_inconclusive,
                timeout=script["timeout"],
                timing_budget=script["timing_budget"],
                memory_limit=script["memory_limit"],
                skip=script["skip"],
                metrics=rules,
                results=results,
                steps=steps,
                same_as=model,
                is_timed=is_timed,
                sets_threads=bool(rules) or "threads" in settings.entries,
            )


def _demand(script: Settings) -> Demand:
    demand: Demand | None = script["results"]
    if demand:
        return demand
    is_compared = script["same_as"] or (
        not script["metrics"] and Check.CORRECTNESS in script["checks"]
    )
    return Demand.EQUIVALENT if is_compared else Demand.IGNORE


def _check_keys(name: str, script: Settings, spec: Settings, document: Document) -> None:
    where = f"scripts.{name}"
    node = script.first_key if script.entries else spec.entries["scripts"].key
    if ("script" in script.entries) == ("command" in script.entries):
        document.report(node, f"{where}: it needs either `command` or `script`. Give it one.")
    if "skip" not in script.entries:
        check_files(script, "script", where, document)
    is_measured = "metrics" in script.entries or Check.PERFORMANCE in script["checks"]
    if script["results"] is Demand.IGNORE and (script["same_as"] or not is_measured):
        cause = "with `ignore`, its results would not be compared with anything. Remove that."
        document.report(script.entries["results"].value, f"{where}.results: {cause}")


def _model_of(
    name: str, script: Settings, spec: Settings, targets: list[Target], document: Document
) -> ScriptCase | None:
    """Returns the case that `same_as` names, and reports why if there can be none."""
    other = script["same_as"]
    if not other:
        return None
    entries = spec["scripts"]
    if other not in entries or other == name:
        others = [entry for entry in entries if entry != name]
        hint = suggest(other, others) if others else "Add the entry that it must train like."
        cause = f"there is no other script `{other}`. {hint}"
    elif entries[other]["same_as"]:
        cause = f"`{other}` has a `same_as` too. Name `{entries[other]['same_as']}`."
    elif len(list(variants_of(other, entries[other]))) > 1:
        cause = f"the `params` of `{other}` make several runs. Name an entry with one."
    elif script["steps"] not in (None, entries[other]["steps"]):
        cause = f"it has the `steps` of `{other}`. Remove its own."
    else:
        # The other entry's faults are reported where that is read.
        unheard = Document(document.path, document.root, notes=[])
        return next(script_cases(other, entries[other], spec, targets, unheard), None)
    document.report(script.entries["same_as"].value, f"scripts.{name}.same_as: {cause}")
    return None
