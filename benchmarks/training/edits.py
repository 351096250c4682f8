"""Edits to the scripts in `scripts/`. A harmful one comes with the words that name its cause."""

from typing import NamedTuple

PLAIN, ACCELERATE = "plain.py", "with_accelerate.py"
TRAINER, LIGHTNING = "with_trainer.py", "with_lightning.py"


class Edit(NamedTuple):
    script: str
    replacements: dict[str, str]  # each in the script or, failing that, in `library.py`
    cause: str = ""  # a pattern for the message


MODEL = "    model = LanguageModel()\n"
AVERAGE = "average[name].lerp_(weight.detach(), 1 - 0.999)"
ATTENTION = "mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)"
TRAINER_OPTION = "use_cpu=True,"
LIGHTNING_OPTION = "logger=False,"

HARMFUL = {
    "a mean of means": Edit(
        PLAIN,
        {"count_targets(batches)\n": "count_targets([tokens]) / ACCUMULATE\n"},
        "step 1: the loss",
    ),
    "gradients never cleared": Edit(
        PLAIN, {"            optimizer.zero_grad()\n": ""}, "step 2: .*not cleared"
    ),
    "clipping lost": Edit(
        PLAIN,
        {"            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)\n": ""},
        "step 1: the gradients are .* larger",
    ),
    "left in evaluation mode": Edit(
        PLAIN, {"    model.train()\n": ""}, "step 6: .*in evaluation mode"
    ),
    "evaluates with dropout": Edit(PLAIN, {"    model.eval()\n": ""}, "step 5: .*evaluation"),
    "evaluation resets the seed": Edit(
        PLAIN,
        {"    model.eval()\n": "    model.eval()\n    torch.manual_seed(0)\n"},
        "step 6: .*other examples",
    ),
    "another decay of the average": Edit(PLAIN, {"1 - 0.999": "1 - 0.9999"}, "step 1: .*`average"),
    "the optimizer's state reset each epoch": Edit(
        PLAIN,
        {"in range(2):\n": "in range(2):\n        optimizer.state.clear()\n"},
        "step 6: .*the update",
    ),
    "Adam for AdamW": Edit(PLAIN, {"optim.AdamW": "optim.Adam"}, "step 1: .*the update"),
    "a layer frozen": Edit(
        PLAIN,
        {MODEL: MODEL + "    model.embedding.requires_grad_(False)\n"},
        "step 1: it no longer trains `embedding.weight`",
    ),
    "another initialisation": Edit(
        PLAIN,
        {MODEL: MODEL + "    torch.nn.init.normal_(model.head.weight, std=0.02)\n"},
        "step 1: it starts from other weights",
    ),
    "a detached branch": Edit(
        PLAIN, {"self.mlp_norm(x)": "self.mlp_norm(x).detach()"}, "no longer reaches .*mlp_norm"
    ),
    "GELU approximated": Edit(
        PLAIN,
        {"functional.gelu(": 'nn.GELU("tanh")('},
        "step 1: the (loss|gradient)",
    ),
    "an epoch fewer": Edit(PLAIN, {"in range(2)": "in range(1)"}, "step 6: it makes 5 steps"),
    "the scheduler stepped for each batch": Edit(
        ACCELERATE,
        {"    scheduler = accelerator.prepare(scheduler)\n": ""},
        "step 1: the learning rate",
    ),
    "the loss divided twice": Edit(
        ACCELERATE, {"backward(loss)": "backward(loss / 2)"}, "step 1: the loss"
    ),
    "clipping after each batch": Edit(
        ACCELERATE, {"if accelerator.sync_gradients:": "if True:"}, "the gradient of"
    ),
    "padding in the loss": Edit(ACCELERATE, {"ignore_index=PAD, ": ""}, "step 1: the loss"),
    "shuffling lost": Edit(ACCELERATE, {"shuffle=True, ": ""}, "step 1: .*other examples"),
    "norms and biases decayed": Edit(
        ACCELERATE,
        {'"weight_decay": 0.0}': '"weight_decay": 0.1}'},
        "step 1: .*norm.weight.* now get weight decay 0.1",
    ),
    "another `eps`": Edit(ACCELERATE, {"lr=3e-3": "lr=3e-3, eps=1e-6"}, "step 1: `eps`"),
    "labels shifted twice": Edit(
        TRAINER, {"labels}": "labels.roll(-1, 1)}"}, "step 1: .*other labels"
    ),
    "a shorter warm-up": Edit(
        TRAINER, {"warmup_steps=3": "warmup_steps=2"}, "step 2: the learning rate"
    ),
    "accumulation halved": Edit(
        TRAINER, {"accumulation_steps=2": "accumulation_steps=1"}, "step 1: .*4 examples"
    ),
    "the scheduler stepped for each epoch": Edit(
        LIGHTNING, {'"interval": "step"': '"interval": "epoch"'}, "step 2: the learning rate"
    ),
    "bfloat16 for float32": Edit(
        LIGHTNING,
        {LIGHTNING_OPTION: LIGHTNING_OPTION + ' precision="bf16-mixed",'},
        "step 1: it computes in bfloat16",
    ),
}

HARMLESS = {
    "a fused optimizer": Edit(PLAIN, {"lr=3e-3": "lr=3e-3, fused=True"}),
    "`torch.compile`": Edit(PLAIN, {"    loader = ": "    model.compile()\n    loader = "}),
    "layers built in another order": Edit(
        PLAIN,
        {
            "        self.head = nn.Linear(width, VOCABULARY)\n": "",
            "        self.embedding = ": "        self.head = nn.Linear(width, VOCABULARY)\n"
            "        self.embedding = ",
        },
    ),
    "the gradients divided, not the loss": Edit(
        PLAIN,
        {
            " / count_targets(batches)\n": "\n",
            "loss.item()\n": "loss.item() / count_targets(batches)\n"
            "            for weight in model.parameters():\n"
            "                weight.grad /= count_targets(batches)\n",
        },
    ),
    "an optimizer for each group": Edit(
        PLAIN,
        {
            "optimizer = torch.optim.AdamW(parameter_groups(model), lr=3e-3)": "optimizers = "
            "[torch.optim.AdamW([group], lr=3e-3) for group in parameter_groups(model)]",
            "scheduler = warm_up(optimizer)": "schedulers = list(map(warm_up, optimizers))",
            "            optimizer.step()\n            scheduler.step()\n": "            for part "
            "in optimizers + schedulers:\n                part.step()\n",
            "optimizer.zero_grad()": "model.zero_grad()",
        },
    ),
    "the average written otherwise": Edit(
        PLAIN, {AVERAGE: "average[name] = 0.999 * average[name] + 0.001 * weight.detach()"}
    ),
    "`foreach`": Edit(ACCELERATE, {"lr=3e-3": "lr=3e-3, foreach=True"}),
    "attention by hand, in bfloat16": Edit(
        ACCELERATE,
        {
            ATTENTION: "scores = q @ k.mT / q.shape[-1] ** 0.5\n"
            "        is_later = torch.ones_like(scores, dtype=torch.bool).triu(1)\n"
            "        mixed = scores.masked_fill(is_later, -torch.inf).softmax(-1) @ v"
        },
    ),
    "no loader workers": Edit(ACCELERATE, {", num_workers=2": ""}),
    "activation checkpointing": Edit(
        TRAINER, {TRAINER_OPTION: TRAINER_OPTION + " gradient_checkpointing=True,"}
    ),
    "evaluation added": Edit(
        TRAINER, {TRAINER_OPTION: TRAINER_OPTION + ' eval_strategy="steps", eval_steps=3,'}
    ),
    "a renamed module": Edit(LIGHTNING, {"self.model": "self.network"}),
}
