"""Lists a spec's targets, each a backend on a device, and picks those that a model asks for."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..records import Backend, Device, OutputRule
from .keys import COVERAGE, DEVICE, correctness
from .keys.backends import BACKEND, backend_options
from .references import check_files
from .syntax.containers import Settings
from .syntax.document import Document, suggest

_KEYS_OF_ONE_DEVICE = {"pjrt_device": "xla", "tf32": "cuda"}


class Target(NamedTuple):
    """A backend on a device, with the thresholds that apply there."""

    device: Device
    backend: Backend
    thresholds: dict[str, Any]
    outputs: tuple[OutputRule, ...]


def read_targets(spec: Settings, document: Document) -> Iterator[Target]:
    """Yields every target. A backend's thresholds override its device's, and those the spec's."""
    devices = spec["devices"] or {"cpu": Settings(DEVICE.keys)}
    for label, settings in devices.items():
        device = _read_device(label, settings, document)
        default_backend = "lazy" if device.name == "xla" else "inductor"
        variants = settings["backends"] or {default_backend: Settings(BACKEND.keys)}
        for name, variant in variants.items():
            where = f"devices.{label}.backends.{name}"
            check_files(variant, "use", where, document)
            use = variant["use"] or name
            backend = Backend(name, use, backend_options(variant), variant["optional"])
            thresholds = thresholds_in(spec) | thresholds_in(settings) | thresholds_in(variant)
            outputs = correctness.output_rules(variant, where, document)
            yield Target(device, backend, thresholds, outputs)


def _read_device(label: str, settings: Settings, document: Document) -> Device:
    name, _, index = label.partition(":")
    for key, owner in _KEYS_OF_ONE_DEVICE.items():
        if key in settings.entries and name != owner:
            cause = f"`{key}` only applies to `{owner}`. Remove it."
            document.report(settings.entries[key].key, f"devices.{label}: {cause}")
    base_device = settings["base_device"]  # where the reference runs, if not on this device
    if name == "cpu":
        base_device = None
    elif name == "xla":
        base_device = "cpu"
    return Device(
        name,
        threads=settings["threads"],
        python=settings["python"],
        optional=settings["optional"],
        base_python=settings["base_python"],
        dedicated=settings["dedicated"],
        base_device=base_device,
        pjrt_device=settings["pjrt_device"].upper() if settings["pjrt_device"] else None,
        tf32=settings["tf32"],
        index=int(index) if index.isdecimal() else None,
    )


def thresholds_in(settings: Settings) -> dict[str, Any]:
    """Returns the thresholds that a section sets for its cases, without defaults."""
    given = settings["thresholds"].given if settings["thresholds"] else {}
    return {name: value for name, value in given.items() if name != COVERAGE}


def choose(targets: list[Target], model: Settings, where: str, document: Document) -> list[Target]:
    """Returns the targets that a model's or script's `devices` and `backends` select."""

    def narrow(key: str, names: list[str], owner: str) -> list[Target]:
        wanted = model[key] or names
        for name in wanted:
            if name not in names:
                hint = suggest(name, dict.fromkeys(names))
                cause = f"`{name}` is not among the {key} of {owner}. {hint}"
                document.report(model.entries[key].value, f"{where}.{key}: {cause}")
        kept = [target for target, name in zip(targets, names, strict=True) if name in wanted]
        return kept or targets  # after a fault, so that the remaining checks have cases

    targets = narrow("devices", [target.device.label for target in targets], "this spec")
    if "backends" not in model.keys:  # a script has no such key
        return targets
    return narrow("backends", [target.backend.name for target in targets], "this model's devices")
