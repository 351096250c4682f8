"""A Lightning module, with accumulation and validation."""

import lightning
import torch
from library import LanguageModel, mean_loss, pad, parameter_groups, sequences, warm_up
from torch.utils.data import DataLoader


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = LanguageModel()

    def training_step(self, tokens, index):
        loss = mean_loss(self.model(tokens), tokens)
        self.last_loss = loss.item()
        return loss

    def validation_step(self, tokens, index):
        self.log("held out", mean_loss(self.model(tokens), tokens))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(parameter_groups(self), lr=3e-3)
        return [optimizer], [{"scheduler": warm_up(optimizer), "interval": "step"}]


def main():
    lightning.seed_everything(0)
    task = Task()
    trainer = lightning.Trainer(
        max_epochs=2,
        accumulate_grad_batches=2,
        gradient_clip_val=0.5,
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
    )
    loader = DataLoader(sequences(40, seed=1), batch_size=4, shuffle=True, collate_fn=pad)
    trainer.fit(task, loader, DataLoader(sequences(8, seed=2), batch_size=4, collate_fn=pad))
    print("last loss", task.last_loss)


if __name__ == "__main__":
    main()
