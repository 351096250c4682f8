"""Multiplies a spec's settings into cases, and checks that they fit together."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from yaml import MappingNode, Node, SequenceNode

from .. import limits
from ..catalog.backends import traits
from ..errors import Fault, InvalidFileError
from ..records import Case, Check, Hub, ModelCase, ScriptCase, Thresholds
from ..units import some
from . import unused
from .hub import read_source
from .keys import correctness
from .keys.backends import conflict
from .keys.scripts import metric_rules
from .references import check_files
from .syntax.containers import Settings
from .syntax.document import Document, Entry, line_of
from .targets import Target, choose, read_targets, thresholds_in

_REFERENCES = {
    "training": ("loss", "optimizer"),
    "generation": ("step",),
    "quality": ("data", "score"),
}


def expand(spec: Settings, document: Document) -> tuple[list[Case], list[str]]:
    """The cases, and notes on the combinations that were left out."""
    targets = list(read_targets(spec, document))
    cases: list[Case] = []
    left_out: dict[str, list[str]] = {}
    names = name_nodes(spec, document)
    for name, model in (spec["models"] or {}).items():
        where = f"models.{name}"
        if "skip" not in model.entries:
            for key in ("factory", "samples", "onnx_file"):
                check_files(model, key, where, document)
            for section, keys in _REFERENCES.items():
                for key in keys if model[section] else ():
                    check_files(model[section], key, f"{where}.{section}", document)
        if model["stored_outputs"] and "baseline" not in spec.entries:
            cause = "they are kept beside the baseline. Add `baseline: baseline.csv` to the spec."
            document.report(model.entries["stored_outputs"].key, f"{where}.stored_outputs: {cause}")
        chosen = choose(targets, model, where, document)
        size = len(chosen) * len(model["mode"]) * len(model["dtype"])
        factory, hub = read_source(model, names[name], where, document)
        if factory and _fits(model, size, len(cases), where, document):
            matrix = list(_cases(name, model, factory, hub, chosen))
            matrix = correctness.apply(model, matrix, where, document)
            cases += (matrix := _possible(matrix, model, left_out, document))
            unused.check_model(model, matrix, where, document)
    for name, script in (spec["scripts"] or {}).items():
        if name in (spec["models"] or {}):
            cause = f"a model is called `{name}` too. Rename one."
            document.report(names[name], f"scripts.{name}: {cause}")
        if _fits(script, len(script["devices"] or "1"), len(cases), f"scripts.{name}", document):
            cases += _script_cases(name, script, spec, targets, document)
    if not {"models", "scripts"} & spec.entries.keys():
        document.report(
            document.root, "`models` is missing. Add it: a mapping of names to settings."
        )
    if not document.faults:  # a refused value reads as None, and two of those would look alike
        _check_ids(cases, spec, document)
        _check_shared_targets([c for c in cases if isinstance(c, ModelCase)], spec, document)
    return cases, [f"Left out for {some(names)}: {cause}." for cause, names in left_out.items()]


def check_size(document: Document) -> None:
    """Refuses at once a spec whose models and parameters alone are too many cases."""

    def under(node: Node, key: str) -> list[Entry]:
        entry = document.entries(node).get(key) if isinstance(node, MappingNode) else None
        is_mapping = entry and isinstance(entry.value, MappingNode)
        return list(map(Entry._make, entry.value.value)) if entry and is_mapping else []

    total = 0
    for section in ("models", "scripts"):
        for name, entry in under(document.root, section):
            lists = (v.value for _, v in under(entry, "params") if isinstance(v, SequenceNode))
            total += math.prod(map(len, lists))
            if total > limits.CASES:
                cause = f"{section}.{name.value}: {_too_many(total)}"
                raise InvalidFileError(document.path, [Fault(line_of(name), cause)])


def _too_many(cases: int) -> str:
    return f"with it, {cases:,} cases are past the limit of {limits.CASES:,}. Use fewer values."


def name_nodes(spec: Settings, document: Document) -> dict[str, Node]:
    """Where each model's and script's entry starts."""
    sections = (spec.entries[key].value for key in ("scripts", "models") if spec[key])
    mappings = (document.entries(node) for node in sections if isinstance(node, MappingNode))
    return {name: entry.key for entries in mappings for name, entry in entries.items()}


def _fits(entry: Settings, variants: int, so_far: int, where: str, document: Document) -> bool:
    """Whether there is room for its matrix, found without multiplying it out."""
    size = variants * math.prod(map(len, (entry["params"] or {}).values()))
    if so_far + size <= limits.CASES:
        return True
    cause = _too_many(so_far + size)
    document.report(next(iter(entry.entries.values())).key, f"{where}: {cause}")
    return False


def _possible(
    matrix: list[ModelCase], model: Settings, left_out: dict[str, list[str]], document: Document
) -> list[ModelCase]:
    conflicts = [conflict(case) for case in matrix]
    for case, cause in zip(matrix, conflicts, strict=True):
        if cause:
            left_out.setdefault(cause, []).append(case.name)
    cases = [case for case, cause in zip(matrix, conflicts, strict=True) if not cause]
    if matrix and not cases:
        cause = f"{conflicts[0]}, so it has no case. Give it another backend, mode or dtype."
        document.report(next(iter(model.entries.values())).key, f"models.{matrix[0].name}: {cause}")
    elif cases and model["onnx_file"] and not any(case.onnx_file for case in cases):
        cause = "none of its backends is `onnxruntime`. Add that, or remove this key."
        document.report(model.entries["onnx_file"].key, f"models.{matrix[0].name}: {cause}")
    return cases


def _cases(
    name: str, model: Settings, factory: str, hub: Hub | None, targets: list[Target]
) -> Iterator[ModelCase]:
    for (title, params), (device, backend, thresholds, outputs), mode, dtype in itertools.product(
        _variants(name, model), targets, model["mode"], model["dtype"]
    ):
        onnx_file = traits(backend.use).takes_onnx and model["onnx_file"]
        yield ModelCase(
            id=f"{title}/{device.label}/{backend.name}/{mode}/{dtype}",
            name=name,
            factory=factory,
            hub=hub,
            params=params,
            device=device,
            backend=backend,
            mode=mode,
            dtype=dtype,
            checks=model["checks"],
            thresholds=Thresholds.of(thresholds | thresholds_in(model)),
            timeout=model["timeout"],
            timing_budget=model["timing_budget"],
            memory_limit=model["memory_limit"],
            outputs=outputs,
            skip=model["skip"],
            onnx_file=str(onnx_file) if onnx_file else None,
        )


def _script_cases(
    name: str, script: Settings, spec: Settings, targets: list[Target], document: Document
) -> Iterator[Case]:
    where = f"scripts.{name}"
    if "skip" not in script.entries:
        check_files(script, "script", where, document)
    chosen = choose(targets, script, where, document) if script["devices"] else targets[:1]
    for device in dict.fromkeys(target.device for target in chosen):
        settings = spec["devices"][device.label] if spec["devices"] else spec
        thresholds = Thresholds.of(thresholds_in(spec) | thresholds_in(settings))
        rules = metric_rules(script, thresholds.slowdown, where, document)
        for title, params in _variants(name, script):
            yield ScriptCase(
                id=f"{title}/{device.label}/script",
                name=name,
                script=script["script"],
                params=params,
                device=device,
                checks=(Check.PERFORMANCE,),
                block_inconclusive=thresholds.block_inconclusive,
                timeout=script["timeout"],
                timing_budget=script["timing_budget"],
                memory_limit=script["memory_limit"],
                skip=script["skip"],
                metrics=rules,
            )


def _variants(name: str, entry: Settings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each combination of parameters, with the start of its id."""
    parameters = dict(sorted((entry["params"] or {}).items()))
    for values in itertools.product(*parameters.values()):
        params = dict(zip(parameters, values, strict=True))
        label = ",".join(f"{key}={_spell(value)}" for key, value in params.items())
        yield f"{name}[{label}]" if label else name, params


def _spell(value: Any) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


def _check_ids(cases: list[Case], spec: Settings, document: Document) -> None:
    uses = Counter(case.id for case in cases)
    repeated = {case.name: case.id for case in cases if uses[case.id] > 1}
    for name, case_id in repeated.items():
        section = "models" if name in (spec["models"] or {}) else "scripts"
        node = spec[section][name].entries.get("params", spec.entries[section]).value
        cause = f"two cases have the id `{case_id}`. Remove the repeated value."
        document.report(node, f"{section}.{name}: {cause}")


def _check_shared_targets(cases: list[ModelCase], spec: Settings, document: Document) -> None:
    unused.check_targets(spec, cases, "", document)
    for name, device in (spec["devices"] or {}).items():
        here = [case for case in cases if case.device.label == name]
        unused.check_targets(device, here, f"devices.{name}.", document)
        for variant, backend in (device["backends"] or {}).items():
            own = [case for case in here if case.backend.name == variant]
            unused.check_targets(backend, own, f"devices.{name}.backends.{variant}.", document)
