"""Trainer resumes a LLaVA with the weights that it was built with, and not with the saved ones."""

import sys

import torch
from transformers import CLIPVisionConfig, LlamaConfig, LlavaConfig, Trainer, TrainingArguments
from transformers import LlavaForConditionalGeneration as Llava

step, directory = sys.argv[1:]
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
text, vision = LlamaConfig(vocab_size=8, **sizes), CLIPVisionConfig(image_size=4, patch_size=2, **sizes)
model = Llava(LlavaConfig(text_config=text, vision_config=vision, image_token_index=7))
heads = []  # before each step
model.register_forward_pre_hook(lambda *_: heads.append(model.get_output_embeddings().weight.detach().clone()))
data = [{"input_ids": [0, 1, 2, 3], "labels": [0, 1, 2, 3]}] * 16
arguments = TrainingArguments(directory, max_steps=2, save_steps=1, use_cpu=True, report_to=[])
trainer = Trainer(model=model, args=arguments, train_dataset=data)
trainer.train(resume_from_checkpoint=f"{directory}/checkpoint-1" if step == "load" else None)
if step == "save":
    torch.save(heads[-1], f"{directory}/head.pt")
else:
    assert torch.equal(heads[-1], torch.load(f"{directory}/head.pt")), "differs: the output head was not loaded"
