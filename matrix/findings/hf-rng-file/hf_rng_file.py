"""With torch 2.6 or later and NumPy 2, Trainer refuses the rng_state.pth that it wrote under NumPy 1."""

import sys

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

step, directory = sys.argv[1:]
config = LlamaConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(config)
data = [{"input_ids": [n, 1, 2, 3], "labels": [n, 1, 2, 3]} for n in range(8)]
arguments = TrainingArguments(directory, max_steps=2, save_steps=1, use_cpu=True, report_to=[])
trainer = Trainer(model=model, args=arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=f"{directory}/checkpoint-1" if step == "load" else None)
