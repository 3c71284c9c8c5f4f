"""Trainer 4.49 and 4.55 get another loss from the same state: they count a label that is never predicted."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

step, directory = sys.argv[1:]
torch.manual_seed(0)
config = LlamaConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(config)
data = [{"input_ids": [0, 1, 2, 3], "labels": [0, 1, 2, 3]}] * 16
arguments = TrainingArguments(directory, max_steps=2, save_steps=1, logging_steps=1, use_cpu=True, report_to=[])
trainer = Trainer(model=model, args=arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=f"{directory}/checkpoint-1" if step == "load" else None)
loss = trainer.state.log_history[1]["loss"]  # of the step after the checkpoint
if step == "save":
    torch.save(loss, f"{directory}/loss.pt")
else:
    saved = torch.load(f"{directory}/loss.pt")
    assert abs(loss - saved) < 1e-3, f"differs: loaded {loss}, saved {saved}"
