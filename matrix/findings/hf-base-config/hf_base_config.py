"""Trainer does not resume a DeepSeek V4 from its own checkpoint."""

import sys

from transformers import DeepseekV4Config, DeepseekV4ForCausalLM, Trainer, TrainingArguments

step, directory = sys.argv[1:]
sizes = {"hidden_size": 16, "moe_intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 8}
config = DeepseekV4Config(vocab_size=8, n_routed_experts=8, q_lora_rank=8, o_lora_rank=8, **sizes)
data = [{"input_ids": [0, 1, 2, 3], "labels": [0, 1, 2, 3]}] * 16
arguments = TrainingArguments(directory, max_steps=2, save_steps=1, use_cpu=True, report_to=[], disable_tqdm=True)
trainer = Trainer(model=DeepseekV4ForCausalLM(config), args=arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=f"{directory}/checkpoint-1" if step == "load" else None)
