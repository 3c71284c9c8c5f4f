"""Trainer resumes a Mixtral with the experts and routers that it was built with, and not with the saved ones."""

import sys

import torch
from transformers import MixtralConfig, MixtralForCausalLM, Trainer, TrainingArguments

step, directory = sys.argv[1:]
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
model = MixtralForCausalLM(MixtralConfig(vocab_size=8, num_key_value_heads=2, num_local_experts=2, **sizes))
weights = {}  # before the last step
model.register_forward_pre_hook(lambda *_: weights.update({k: v.clone() for k, v in model.state_dict().items()}))
data = [{"input_ids": [0, 1, 2, 3], "labels": [0, 1, 2, 3]}] * 16
arguments = TrainingArguments(directory, max_steps=2, save_steps=1, use_cpu=True, report_to=[])
trainer = Trainer(model=model, args=arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=f"{directory}/checkpoint-1" if step == "load" else None)
if step == "save":
    torch.save(weights, f"{directory}/weights.pt")
else:
    wrong = [name for name, saved in torch.load(f"{directory}/weights.pt").items() if not saved.equal(weights[name])]
    assert not wrong, f"differs: {wrong} were not loaded"
