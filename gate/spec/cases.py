"""Multiplies a spec's settings into cases, and checks that they fit together."""

import itertools
import json
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..records import Backend, Case, Device, OutputRule, Thresholds
from . import correctness
from .containers import Settings
from .document import Document, suggest
from .keys import BACKEND, DEVICE, backend_options


class Target(NamedTuple):
    """A backend on a device, with the thresholds that apply there."""

    device: Device
    backend: Backend
    thresholds: dict[str, Any]
    outputs: tuple[OutputRule, ...]


def expand(spec: Settings, document: Document) -> list[Case]:
    targets = list(_targets(spec, document))
    cases: list[Case] = []
    for name, model in (spec["models"] or {}).items():
        where = f"models.{name}"
        if "skip" not in model.entries:
            for key in ("factory", "samples"):
                _check_files(model, key, where, document)
            for key in ("loss", "optimizer") if model["training"] else ():
                _check_files(model["training"], key, f"{where}.training", document)
        if model["stored_outputs"] and "baseline" not in spec.entries:
            cause = "they are kept beside the baseline. Add `baseline: baseline.csv` to the spec."
            document.report(model.entries["stored_outputs"].key, f"{where}.stored_outputs: {cause}")
        chosen = _choose(targets, model, where, document)
        if model["factory"]:
            cases += correctness.apply(model, list(_cases(name, model, chosen)), where, document)
    if not document.faults:  # a refused value reads as None, and two of those would look alike
        _check_ids(cases, spec, document)
    return cases


def _targets(spec: Settings, document: Document) -> Iterator[Target]:
    for device_name, settings in (spec["devices"] or {"cpu": Settings(DEVICE.keys)}).items():
        device = Device(
            device_name,
            threads=settings["threads"],
            python=settings["python"],
            optional=settings["optional"],
            base_python=settings["base_python"],
            dedicated=settings["dedicated"],
        )
        for name, variant in (settings["backends"] or {"inductor": Settings(BACKEND.keys)}).items():
            where = f"devices.{device_name}.backends.{name}"
            _check_files(variant, "use", where, document)
            backend = Backend(name, variant["use"] or name, backend_options(variant))
            thresholds = _thresholds(spec) | _thresholds(settings) | _thresholds(variant)
            yield Target(
                device, backend, thresholds, correctness.output_rules(variant, where, document)
            )


def _thresholds(settings: Settings) -> dict[str, Any]:
    return dict(settings["thresholds"].given) if settings["thresholds"] else {}


def _check_files(settings: Settings, key: str, where: str, document: Document) -> None:
    """The key holds either paths, or one reference to a function in a file or module."""
    value = settings[key] or ()
    source = value.rpartition(":")[0] if isinstance(value, str) else ""
    for file in value if isinstance(value, tuple) else [source] * source.endswith(".py"):
        if not os.path.isfile(document.path.parent / file):  # noqa: PTH113, as it never raises
            cause = f"there is no file `{file}`. Paths are relative to the spec's folder."
            document.report(settings.entries[key].value, f"{where}.{key}: {cause}")


def _choose(targets: list[Target], model: Settings, where: str, document: Document) -> list[Target]:
    def narrow(key: str, names: list[str], owner: str) -> list[Target]:
        wanted = model[key] or names
        for name in wanted:
            if name not in names:
                hint = suggest(name, dict.fromkeys(names))
                cause = f"`{name}` is not among the {key} of {owner}. {hint}"
                document.report(model.entries[key].value, f"{where}.{key}: {cause}")
        return [t for t, name in zip(targets, names, strict=True) if name in wanted] or targets

    targets = narrow("devices", [target.device.name for target in targets], "this spec")
    return narrow("backends", [target.backend.name for target in targets], "this model's devices")


def _cases(name: str, model: Settings, targets: list[Target]) -> Iterator[Case]:
    parameters = dict(sorted((model["params"] or {}).items()))
    for values, (device, backend, thresholds, outputs), mode, dtype in itertools.product(
        itertools.product(*parameters.values()), targets, model["mode"], model["dtype"]
    ):
        params = dict(zip(parameters, values, strict=True))
        label = ",".join(f"{key}={_spell(value)}" for key, value in params.items())
        title = f"{name}[{label}]" if label else name
        yield Case(
            id=f"{title}/{device.name}/{backend.name}/{mode}/{dtype}",
            name=name,
            factory=model["factory"],
            params=params,
            device=device,
            backend=backend,
            mode=mode,
            dtype=dtype,
            checks=model["checks"],
            thresholds=Thresholds(**thresholds | _thresholds(model)),
            timeout=model["timeout"],
            timing_budget=model["timing_budget"],
            memory_limit=model["memory_limit"],
            outputs=outputs,
            skip=model["skip"],
        )


def _spell(value: Any) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


def _check_ids(cases: list[Case], spec: Settings, document: Document) -> None:
    uses = Counter(case.id for case in cases)
    repeated = {case.name: case.id for case in cases if uses[case.id] > 1}
    for name, case_id in repeated.items():
        node = spec["models"][name].entries.get("params", spec.entries["models"]).value
        cause = f"two cases have the id `{case_id}`. Remove the repeated value."
        document.report(node, f"models.{name}: {cause}")
