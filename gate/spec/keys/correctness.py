"""Declares the keys that shape a model's correctness check, and copies them into its cases."""

from dataclasses import replace

from ...catalog import workloads
from ...globs import is_selected
from ...records import (
    ANY_DTYPE,
    Demand,
    Dimension,
    DType,
    Generation,
    KnownFailure,
    ModelCase,
    OutputRule,
    Quality,
    Status,
    Training,
)
from ..syntax import scalars
from ..syntax.containers import Key, Lookup, Named, OneOrMore, Section, Sections, Settings
from ..syntax.document import Document
from ..syntax.scalars import Scalar, choice

# The statuses that an entry of `known_failures` may name.
_EXCUSABLE = (
    Status.FAIL_ACCURACY,
    Status.FAIL_TO_RUN,
    Status.EAGER_FAIL_TO_RUN,
    Status.MODEL_FAIL_TO_LOAD,
    Status.EAGER_TWO_RUNS_DIFFER,
    Status.NOT_COMPILED,
    Status.OOM,
    Status.TIMEOUT,
)


_SAMPLE_FILE = scalars.file(".pt", ".pth", ".npz", ".safetensors")
_NAME = Scalar("a name", scalars.TEXT.schema, lambda node: node.value)  # `0` is a name here
_TOLERANCE = Lookup(
    choice(["float64", "float32", "bfloat16", "float16"]),
    scalars.POSITIVE,
    "a number above 0, or a mapping of dtypes to such numbers",
    otherwise=ANY_DTYPE,
)

OUTPUT = Section(
    {
        "tolerance": Key(_TOLERANCE, "In place of the model's."),
        "cosine": Key(scalars.PROPORTION, "Judge by cosine similarity: the least allowed."),
        "top_k": Key(scalars.COUNT, "Judge by the k largest entries along the last axis."),
        "agreement": Key(
            scalars.PROPORTION,
            "With `top_k`: the share of them, over all calls, that must agree.",
            OutputRule.agreement,
        ),
        "kl": Key(scalars.POSITIVE, "Judge logits by their mean KL divergence: the most allowed."),
        "allow_nan": Key(scalars.BOOLEAN, "Allow NaN where eager has it too.", False),
        "ignore": Key(scalars.BOOLEAN, "Don't compare these outputs.", False),
    }
)

TRAINING = Section(
    {
        "steps": Key(
            scalars.COUNT, "Optimizer steps. Every sample gets at least one.", Training.steps
        ),
        "loss": Key(scalars.REFERENCE, "`loss(output, inputs)` returns a scalar tensor."),
        "optimizer": Key(
            scalars.REFERENCE,
            "`optimizer(parameters)` returns an optimizer. It may also take `model`.",
        ),
    }
)

GENERATION = Section(
    {
        "new_tokens": Key(scalars.COUNT, "How many to decode: 2 or more.", Generation.new_tokens),
        "step": Key(
            scalars.REFERENCE,
            "`step(model, tokens, cache)` returns `(logits, cache)`. Only for a model that doesn't "
            "follow transformers' conventions.",
        ),
        "prompts": Key(OneOrMore(scalars.TEXT), "With `transformers`: text, for its tokenizer."),
    }
)

QUALITY = Section(
    {
        "data": Key(scalars.REFERENCE, "`batches()` yields `(sample, labels)`.", required=True),
        "score": Key(
            scalars.REFERENCE,
            "`score(output, labels)` returns one number per example. Higher is better.",
            required=True,
        ),
        "drop": Key(
            scalars.FRACTION, "Allowed loss, as a share of the reference's mean.", Quality.drop
        ),
    }
)

DIMENSION = Section(
    {
        "min": Key(scalars.COUNT, "The smallest size.", required=True),
        "max": Key(scalars.COUNT, "The largest size.", required=True),
        "axes": Key(
            Lookup(_NAME, scalars.INTEGER, "a mapping of inputs to axes"),
            "Its axis in each input, which is named by parameter, position or glob.",
            required=True,
        ),
    }
)

KNOWN_FAILURE = Section(
    {
        "reason": Key(scalars.REASON, "Shown with the failure.", required=True),
        "status": Key(choice(_EXCUSABLE), "Any other status still blocks.", required=True),
        "match": Key(OneOrMore(scalars.TEXT), "Text that each of the failure's causes must hold."),
        "cases": Key(OneOrMore(scalars.TEXT), "Globs of case ids. By default, all the model's."),
        "torch": Key(scalars.VERSION_RANGE, "The torch versions that it applies to."),
        "expires": Key(scalars.DATE, "The last day, in UTC, on which it applies."),
    }
)

CORRECTNESS_KEYS = {
    "samples": Key(OneOrMore(_SAMPLE_FILE), "Recorded calls, in place of the factory's samples."),
    "autocast": Key(choice([DType.BFLOAT16, DType.FLOAT16]), "Run both sides under autocast."),
    "training": Key(TRAINING, "Your own loss, optimizer and number of steps."),
    "generation": Key(GENERATION, "The length of an answer, and your own decoding step."),
    "quality": Key(QUALITY, "A [task score](quantisation.md), which judges a lossy backend."),
    "dynamic": Key(Named(DIMENSION), "Dimensions whose size varies, under names of your choice."),
    "tolerance": Key(
        _TOLERANCE, "Allowed error, relative to each tensor's size. By default, by the dtype."
    ),
    "outputs": Key(Named(OUTPUT), "Rules for single outputs, by path. The first match applies."),
    "allow_nan": Key(scalars.BOOLEAN, "Allow NaN wherever eager has it too.", False),
    "stored_outputs": Key(scalars.BOOLEAN, "Compare eager's outputs with accepted ones.", False),
    "results": Key(
        choice(Demand),
        "What they must be, [against the base's](how-it-works.md). `quality` lets that score judge"
        " them.",
        Demand.EQUIVALENT,
    ),
    "contract": Key(
        scalars.BOOLEAN, "Hold the model to [the base's contract](#the-contract).", True
    ),
    "known_failures": Key(Sections(KNOWN_FAILURE), "Failures that are shown but don't block."),
}


def apply(
    model: Settings, cases: list[ModelCase], where: str, document: Document
) -> list[ModelCase]:
    """Returns the cases with their model's correctness settings, and reports faults in those."""
    rules = output_rules(model, where, document)
    dynamic = _dimensions(model, where, document)
    generation = _generation(model, where, document)
    quality = _quality(model, where, document)
    known = model["known_failures"] or []
    for entry in known:
        if entry["cases"] and not any(is_selected(entry["cases"], case.id) for case in cases):
            cause = "it matches none of the model's case ids. `torchgate run --dry-run` lists them."
            document.report(entry.entries["cases"].value, f"{where}.known_failures.cases: {cause}")
    return [
        replace(
            case,
            samples=tuple(map(str, model["samples"] or ())),
            autocast=model["autocast"],
            training=Training(**model["training"].given) if model["training"] else Training(),
            generation=generation if case.mode == workloads.GENERATION else Generation(),
            quality=quality if case.mode == workloads.INFERENCE else None,
            dynamic=dynamic,
            tolerance=model["tolerance"] or {},
            outputs=rules + case.outputs,
            allow_nan=model["allow_nan"],
            stored_outputs=model["stored_outputs"],
            results=_demand(model, case),
            contract=model["contract"],
            known_failures=_known_failures(known, case),
        )
        for case in cases
    ]


def _demand(model: Settings, case: ModelCase) -> Demand:
    """Returns what the case's results must be. Only inference has a quality score to go by."""
    demand: Demand = model["results"]
    if demand is Demand.QUALITY and case.mode != workloads.INFERENCE:
        return Demand.EQUIVALENT
    return demand


def _known_failures(entries: list[Settings], case: ModelCase) -> tuple[KnownFailure, ...]:
    return tuple(
        KnownFailure(
            entry["reason"], entry["status"], entry["match"] or (), entry["torch"], entry["expires"]
        )
        for entry in entries
        if is_selected(entry["cases"] or (), case.id)
    )


def output_rules(owner: Settings, where: str, document: Document) -> tuple[OutputRule, ...]:
    """Returns the rules under a model's or backend's `outputs`, and reports keys that clash."""
    rules = []
    for pattern, rule in (owner["outputs"] or {}).items():
        ways = [key for key in ("tolerance", "cosine", "top_k", "kl", "ignore") if rule[key]]
        if len(ways) > 1 and {"tolerance", "ignore"} & set(ways):
            cause = f"`{ways[0]}` and `{ways[-1]}` exclude each other. Keep one."
            document.report(rule.entries[ways[-1]].key, f"{where}.outputs.{pattern}: {cause}")
        if "agreement" in rule.entries and "top_k" not in rule.entries:
            cause = "`agreement` is about `top_k`. Add that."
            document.report(rule.entries["agreement"].key, f"{where}.outputs.{pattern}: {cause}")
        rules.append(OutputRule(pattern, **rule.given))
    return tuple(rules)


def _generation(model: Settings, where: str, document: Document) -> Generation:
    if not (settings := model["generation"]):
        return Generation()
    if settings["new_tokens"] == 1:
        cause = "one token needs no cache. Use 2 or more, or `mode: inference`."
        document.report(settings.entries["new_tokens"].value, f"{where}.generation: {cause}")
    if settings["prompts"] and not model["transformers"]:
        cause = (
            "text needs the tokenizer of a `transformers` id. A factory's samples are its prompts."
        )
        document.report(settings.entries["prompts"].key, f"{where}.generation.prompts: {cause}")
    return Generation(**settings.given)


def _quality(model: Settings, where: str, document: Document) -> Quality | None:
    if settings := model["quality"]:
        return Quality(settings["data"], settings["score"], settings["drop"])
    if model["results"] is Demand.QUALITY and "quality" not in model.entries:
        cause = "it needs a score to judge by. Add `quality`, with its `data` and `score`."
        document.report(model.entries["results"].value, f"{where}.results: {cause}")
    return None


def _dimensions(model: Settings, where: str, document: Document) -> tuple[Dimension, ...]:
    dimensions = []
    for name, sizes in (model["dynamic"] or {}).items():
        if sizes["min"] and sizes["max"] and sizes["min"] >= sizes["max"]:
            cause = "`max` is not above `min`. Raise it."
            document.report(sizes.entries["max"].value, f"{where}.dynamic.{name}: {cause}")
        dimensions.append(Dimension(name, sizes["min"], sizes["max"], sizes["axes"]))
    return tuple(dimensions)
