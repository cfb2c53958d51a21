"""Lightning's ModelCheckpoint, which keeps the two best checkpoints and last.ckpt."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import trial


class Counting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(trial.WEIGHTS))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1.0)

    def on_train_start(self):
        adam_step = int(self.trainer.optimizers[0].state[self.weights].get("step", 0))
        trial.loaded(self.global_step, weights=self.weights.detach(), optimizer=adam_step)

    def training_step(self, batch):
        loss = -self.weights.sum()
        self.log("loss", loss)
        return loss


class NotedCheckpoint(ModelCheckpoint):
    def on_train_batch_end(self, trainer, *args):
        trial.saving(trainer.global_step)
        super().on_train_batch_end(trainer, *args)
        trial.saved(trainer.global_step)
        trainer.should_stop = trial.is_last(trainer.global_step)


checkpoint = NotedCheckpoint(trial.CHECKPOINTS, monitor="loss", save_top_k=2, save_last=True, every_n_train_steps=1)
trainer = lightning.Trainer(
    accelerator="cpu", max_steps=trial.MANY_STEPS, callbacks=[checkpoint], logger=False, enable_progress_bar=False
)
last = trial.CHECKPOINTS / "last.ckpt"
batches = torch.utils.data.DataLoader(range(trial.MANY_STEPS))
trainer.fit(Counting(), batches, ckpt_path=last if last.exists() else None)
