"""Resumed within its second epoch, Trainer 4.55 goes on with other samples than the run that was not stopped."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

step, directory = sys.argv[1:]
config = LlamaConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(config)
seen = []
model.model.embed_tokens.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, 0].tolist()))
data = [{"input_ids": [n, 1, 2, 3], "labels": [n, 1, 2, 3]} for n in range(8)]
arguments = TrainingArguments(
    directory, per_device_train_batch_size=2, max_steps=8, save_steps=5, use_cpu=True, report_to=[]
)
trainer = Trainer(model=model, args=arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=f"{directory}/checkpoint-5" if step == "load" else None)
if step == "save":
    torch.save(seen[5:], f"{directory}/rest.pt")
else:
    saved = torch.load(f"{directory}/rest.pt")
    assert seen == saved, f"differs: loaded {seen}, saved {saved}"
