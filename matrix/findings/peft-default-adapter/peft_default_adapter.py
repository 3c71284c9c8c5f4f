"""With a second adapter in the checkpoint, Trainer does not load the one that is called "default"."""

import sys

from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

step, directory = sys.argv[1:]
config = LlamaConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
model = get_peft_model(LlamaForCausalLM(config), LoraConfig(r=2, target_modules=["q_proj"]))
model.add_adapter("reference", LoraConfig(r=2, target_modules=["q_proj"]))
weight = model.get_parameter("base_model.model.model.layers.0.self_attn.q_proj.lora_A.default.weight")
weight.data.fill_(1 if step == "save" else 2)
data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 16
arguments = TrainingArguments(directory, learning_rate=0, max_steps=2, save_steps=1, use_cpu=True, report_to=[])
trainer = Trainer(model=model, args=arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=f"{directory}/checkpoint-1" if step == "load" else None)
assert weight[0, 0] == 1, f"differs: saved 1, resumed with {weight[0, 0]}"
