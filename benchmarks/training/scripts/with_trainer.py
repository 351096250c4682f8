"""A small GPT-2 under transformers' Trainer."""

from library import PAD, VOCABULARY, pad, sequences
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed


def collate(rows):
    tokens = pad([row["input_ids"] for row in rows])
    labels = tokens.masked_fill(tokens == PAD, -100)
    return {"input_ids": tokens, "attention_mask": tokens != PAD, "labels": labels}


def main():
    set_seed(0)
    config = GPT2Config(vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=4, n_positions=32)
    arguments = TrainingArguments(
        output_dir="out",
        max_steps=10,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=3e-3,
        warmup_steps=3,
        weight_decay=0.1,
        logging_steps=1,
        use_cpu=True,
        disable_tqdm=True,
    )
    rows = [{"input_ids": row} for row in sequences(48, seed=1)]
    trainer = Trainer(GPT2LMHeadModel(config), arguments, collate, rows, rows[:8])
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    print("last loss", losses[-1])


if __name__ == "__main__":
    main()
