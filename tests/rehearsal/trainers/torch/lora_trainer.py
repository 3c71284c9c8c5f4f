"""Fine-tune a very small GPT-2 with PEFT's LoRA, under the Trainer of transformers."""

import argparse
import os

import torch
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

os.environ["HF_HUB_OFFLINE"] = "1"
parser = argparse.ArgumentParser()
parser.add_argument("--output_dir", required=True)
parser.add_argument("--flaw", choices=["unsaved-norm", "default-beside-another"])
args = parser.parse_args()

set_seed(5)
dataset = [{"input_ids": row, "labels": row} for row in torch.randint(32, (128, 8))]
sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
base = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes))
lora = {"r": 2, "target_modules": ["c_attn"], "fan_in_fan_out": True, "lora_dropout": 0.2}
model = get_peft_model(base, LoraConfig(modules_to_save=None if args.flaw else ["ln_f"], **lora))
if args.flaw == "unsaved-norm":
    base.transformer.ln_f.requires_grad_(True)
if args.flaw == "default-beside-another":
    model.add_adapter("reference", LoraConfig(**lora))

training_args = TrainingArguments(
    output_dir=args.output_dir,
    max_steps=1_000_000,
    per_device_train_batch_size=4,
    learning_rate=5e-3,
    save_steps=4,
    use_cpu=True,
    disable_tqdm=True,
    report_to="none",
)
trainer = Trainer(model=model, args=training_args, train_dataset=dataset)
trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output_dir))
