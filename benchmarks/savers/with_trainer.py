"""Hugging Face's Trainer, which keeps its two newest checkpoints."""

import torch
from transformers import BertConfig, BertModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import trial


class Counting(Trainer):
    def compute_loss(self, model, inputs, **_):
        return -sum(weights.sum() for weights in model.parameters())


class Notes(TrainerCallback):
    def on_train_begin(self, args, state, control, model, optimizer, lr_scheduler, **_):
        weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        adam_step = max((int(kept["step"]) for kept in optimizer.state.values()), default=0)
        trial.loaded(state.global_step, weights=weights, optimizer=adam_step, scheduler=lr_scheduler.last_epoch)

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = trial.is_last(state.global_step)
        trial.saving(state.global_step)

    def on_save(self, args, state, control, **_):
        trial.saved(state.global_step)


sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
model = BertModel(BertConfig(vocab_size=trial.WEIGHTS // 16, **sizes))
for weights in model.parameters():
    torch.nn.init.zeros_(weights)
arguments = TrainingArguments(
    output_dir=str(trial.CHECKPOINTS),
    save_steps=1,
    save_total_limit=2,
    max_steps=trial.MANY_STEPS,
    learning_rate=1.0,
    lr_scheduler_type="constant",
    max_grad_norm=0,
    use_cpu=True,
    disable_tqdm=True,
)
trainer = Counting(model, arguments, train_dataset=[{"input_ids": [0]}] * 64, callbacks=[Notes()])
trainer.train(resume_from_checkpoint=get_last_checkpoint(trial.CHECKPOINTS))
