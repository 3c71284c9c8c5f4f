"""Have the real Trainer save a step of each named model here, resume from it, and note which weights it lost."""

import json
import sys
from pathlib import Path

import hf_models
import torch
from transformers import AutoConfig, Trainer, TrainerCallback, TrainingArguments


class Resumed(Exception):
    pass


class Stop(TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        if state.global_step:
            raise Resumed


class AnyTrainer(Trainer):
    def compute_loss(self, model, *_, **__):
        return hf_models.logits(model).square().mean()


def trainer_of(member, config, seed, folder):
    model = hf_models.build(member, config, seed)
    for weight in model.parameters():
        weight.data += torch.rand_like(weight) / 10 * weight.requires_grad
    options = {"use_cpu": True, "remove_unused_columns": False, "report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments(folder, max_steps=1, save_steps=1, **options)
    return AnyTrainer(model=model, args=arguments, train_dataset=[{"row": 0}], callbacks=[Stop()])


def write(member):
    step = Path(member, "checkpoint-1")
    saver = trainer_of(member, hf_models.tiny_config(member), 1, member)
    saver.train()
    resumer = trainer_of(member, AutoConfig.from_pretrained(step), 2, member)
    try:
        resumer.train(resume_from_checkpoint=str(step))
    except Resumed:
        saved = saver.model.state_dict()
        lost = [name for name, each in resumer.model.named_parameters() if not torch.equal(each, saved[name])]
        Path(f"{member}.lost.json").write_text(json.dumps(lost))
    # A Trainer also writes these forms: for a large model, and without save_safetensors.
    saver.model.save_pretrained(f"{member}.shards", max_shard_size="20KB")
    torch.save(saver.model.state_dict(), f"{member}.bin")


if __name__ == "__main__":
    for each in sys.argv[1:]:
        write(each)
