"""Multiplies a spec's settings into cases, and checks that they fit together.

A model gets a case for each combination of parameters, target (a backend on a device), mode and
dtype. Faults are reported to the document, under `where`, the setting's dotted path.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

from yaml import MappingNode, Node

from ..catalog.backends import traits
from ..records import Case, Hub, ModelCase, Thresholds
from ..units import some
from . import unused
from .keys import correctness
from .keys.backends import conflict
from .references import check_files
from .scripts import script_cases
from .size import has_room
from .sources import read_source
from .syntax.containers import Settings
from .syntax.document import Document
from .targets import Target, choose, read_targets, thresholds_in
from .variants import variants_of

# The keys that can name a file: a model's own, and those in its sections.
_FILE_KEYS = ("factory", "samples", "onnx_file")
_FILE_KEYS_BY_SECTION = {
    "training": ("loss", "optimizer"),
    "generation": ("step",),
    "quality": ("data", "score"),
}


def expand(spec: Settings, document: Document) -> tuple[list[Case], list[str]]:
    """Returns the cases, and notes on the combinations that were left out as they can't work."""
    targets = list(read_targets(spec, document))
    cases: list[Case] = []
    left_out: dict[str, list[str]] = {}  # the models' names, by cause
    names = name_nodes(spec, document)
    models = spec["models"] or {}

    for name, model in models.items():
        where = f"models.{name}"
        _check_model_files(model, spec, where, document)
        chosen = choose(targets, model, where, document)
        variants = len(chosen) * len(model["mode"]) * len(model["dtype"])
        factory, hub = read_source(model, names[name], where, document)
        if factory and has_room(model, variants, len(cases), where, document):
            matrix = list(_model_cases(name, model, factory, hub, chosen))
            matrix = correctness.apply(model, matrix, where, document)
            matrix = _without_conflicts(matrix, model, left_out, document)
            unused.check_model(model, matrix, where, document)
            cases += matrix

    for name, script in (spec["scripts"] or {}).items():
        where = f"scripts.{name}"
        if name in models:
            document.report(names[name], f"{where}: a model is called `{name}` too. Rename one.")
        devices = len(script["devices"]) if script["devices"] else 1
        if has_room(script, devices, len(cases), where, document):
            cases += script_cases(name, script, spec, targets, document)

    if "models" not in spec.entries and "scripts" not in spec.entries:
        cause = "`models` is missing. Add it: a mapping of names to settings."
        document.report(document.root, cause)
    if not document.faults:  # a refused value reads as None, and two of those would look alike
        _check_ids(cases, spec, document)
        model_cases = [case for case in cases if isinstance(case, ModelCase)]
        unused.check_shared_thresholds(spec, model_cases, document)
        unused.check_coverage(spec, cases, document)
    return cases, [f"Left out for {some(names)}: {cause}." for cause, names in left_out.items()]


def name_nodes(spec: Settings, document: Document) -> dict[str, Node]:
    """Returns the YAML node of each model's and each script's name."""
    nodes = {}
    for section in ("scripts", "models"):
        mapping = spec.entries[section].value if spec[section] else None
        if isinstance(mapping, MappingNode):
            for name, entry in document.entries(mapping).items():
                nodes[name] = entry.key
    return nodes


def _check_model_files(model: Settings, spec: Settings, where: str, document: Document) -> None:
    """Reports the files that a model needs but that are missing, or have no place to be."""
    if "skip" not in model.entries:
        for key in _FILE_KEYS:
            check_files(model, key, where, document)
        for section, keys in _FILE_KEYS_BY_SECTION.items():
            if model[section]:
                for key in keys:
                    check_files(model[section], key, f"{where}.{section}", document)
    if model["stored_outputs"] and "baseline" not in spec.entries:
        cause = "they are kept beside the baseline. Add `baseline: baseline.csv` to the spec."
        document.report(model.entries["stored_outputs"].key, f"{where}.stored_outputs: {cause}")


def _without_conflicts(
    matrix: list[ModelCase], model: Settings, left_out: dict[str, list[str]], document: Document
) -> list[ModelCase]:
    """Returns a model's cases that can work, and records in `left_out` why the others can't."""
    conflicts = [conflict(case) for case in matrix]
    for case, cause in zip(matrix, conflicts, strict=True):
        if cause:
            left_out.setdefault(cause, []).append(case.name)
    cases = [case for case, cause in zip(matrix, conflicts, strict=True) if not cause]
    if matrix and not cases:
        cause = f"{conflicts[0]}, so it has no case. Give it another backend, mode or dtype."
        document.report(model.first_key, f"models.{matrix[0].name}: {cause}")
    elif cases and model["onnx_file"] and not any(case.onnx_file for case in cases):
        cause = "none of its backends is `onnxruntime`. Add that, or remove this key."
        document.report(model.entries["onnx_file"].key, f"models.{matrix[0].name}: {cause}")
    return cases


def _model_cases(
    name: str, model: Settings, factory: str, hub: Hub | None, targets: list[Target]
) -> Iterator[ModelCase]:
    combinations = itertools.product(
        variants_of(name, model), targets, model["mode"], model["dtype"]
    )
    for (title, params), target, mode, dtype in combinations:
        device, backend, thresholds, outputs = target
        onnx_file = model["onnx_file"] if traits(backend.use).takes_onnx else None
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


def _check_ids(cases: list[Case], spec: Settings, document: Document) -> None:
    """Reports each model or script that has two cases with the same id."""
    uses = Counter(case.id for case in cases)
    repeated = {case.name: case.id for case in cases if uses[case.id] > 1}
    for name, case_id in repeated.items():
        section = "models" if name in (spec["models"] or {}) else "scripts"
        node = spec[section][name].entries.get("params", spec.entries[section]).value
        cause = f"two cases have the id `{case_id}`. Remove the repeated value."
        document.report(node, f"{section}.{name}: {cause}")
