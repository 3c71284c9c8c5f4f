"""Have the real Trainer save a step with each list of adapters here, resume from it, and note which it lost."""

import json
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


def trainer_of(names, seed, folder):
    torch.manual_seed(seed)
    config = LlamaConfig(vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    model = get_peft_model(LlamaForCausalLM(config), LoraConfig(r=2, target_modules=["q_proj"]), names[0])
    for name in names[1:]:
        model.add_adapter(name, LoraConfig(r=2, target_modules=["q_proj"]))
    options = {"learning_rate": 0, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments(folder, max_steps=2, save_steps=1, **options)
    return Trainer(model=model, args=arguments, train_dataset=[{"input_ids": [1, 2], "labels": [1, 2]}] * 16)


def write(case, names):
    saver, resumer = trainer_of(names, 1, case), trainer_of(names, 2, f"{case}.resumed")
    saver.train()
    resumer.train(resume_from_checkpoint=f"{case}/checkpoint-1")
    saved = saver.model.state_dict()
    changed = [key for key, each in resumer.model.state_dict().items() if not torch.equal(each, saved[key])]
    Path(f"{case}.lost.json").write_text(json.dumps([n for n in names if any(f".{n}." in key for key in changed)]))
    torch.save(saved, f"{case}.whole.bin")
    torch.save({}, f"{case}.empty.bin")


if __name__ == "__main__":
    for each in json.loads(sys.argv[1]).items():
        write(*each)
