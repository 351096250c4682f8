"""Reads where a model comes from: the user's factory, or a library that builds it from an id."""

from yaml import Node

from ..records import Hub
from .syntax.containers import Settings
from .syntax.document import Document, suggest

# The `params` that each library's models take. They set the shape of the inputs.
_SHAPES = {
    "transformers": ("batch_size", "length", "image_size"),
    "timm": ("batch_size", "image_size"),
}
_SOURCES = ("factory", *_SHAPES)


def read_source(
    model: Settings, name: Node, where: str, document: Document
) -> tuple[str | None, Hub | None]:
    """Returns the factory's reference and None, or for a library's model `library:id` and a `Hub`.

    Both are None where a fault leaves the source unknown.
    """
    given = [key for key in _SOURCES if key in model.entries]
    if "revision" in model.entries and given != ["transformers"]:
        cause = "`revision` is for a `transformers` id. Remove it."
        document.report(model.entries["revision"].key, f"{where}: {cause}")
    if not given:
        cause = (
            "`factory` is missing. Add it, as file.py:function, or a `transformers` or `timm` id."
        )
        document.report(name, f"{where}: {cause}")
    elif len(given) > 1:
        cause = f"`{given[0]}` and `{given[1]}` exclude each other. Keep one."
        document.report(model.entries[given[1]].key, f"{where}: {cause}")
    elif given == ["factory"]:
        if "pretrained" in model.entries:
            cause = "`pretrained` is for `transformers` and `timm`. A factory takes `params`."
            document.report(model.entries["pretrained"].key, f"{where}: {cause}")
        return model["factory"], None
    elif model[given[0]]:
        library = given[0]
        _check_shapes(model, library, where, document)
        hub = Hub(library, model[library], model["pretrained"], model["revision"])
        return f"{library}:{hub.id}", hub
    return None, None


def _check_shapes(model: Settings, library: str, where: str, document: Document) -> None:
    for name, values in (model["params"] or {}).items():
        if name not in _SHAPES[library]:
            cause = (
                f"`{name}` is no shape of a `{library}` model. {suggest(name, _SHAPES[library])}"
            )
        elif not all(type(value) is int and value > 0 for value in values):
            cause = f"`{name}` must be a whole number above 0."
        else:
            continue
        document.report(model.entries["params"].value, f"{where}.params: {cause}")
