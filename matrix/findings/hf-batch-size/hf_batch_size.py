"""Trainer 4 resumes with the batch size in the checkpoint, and not with the one that it is given."""

import sys

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

step, directory = sys.argv[1:]
config = LlamaConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(config)
sizes = []
model.model.embed_tokens.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
data = [{"input_ids": [n, 1, 2, 3], "labels": [n, 1, 2, 3]} for n in range(8)]
given = 4 if step == "save" else 2  # as on twice the number of devices
arguments = TrainingArguments(
    directory, per_device_train_batch_size=given, max_steps=2, save_steps=1, use_cpu=True, report_to=[]
)
trainer = Trainer(model=model, args=arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=f"{directory}/checkpoint-1" if step == "load" else None)
assert sizes[-1] == given, f"differs: loaded {sizes[-1]}, given {given}"
