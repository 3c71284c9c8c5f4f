"""Write a tiny Pythia in LitGPT's format, texts for pretraining, and instructions for finetuning."""

from pathlib import Path

import torch
from corpus import VOCABULARY, sentences, write_records, write_tokenizer
from litgpt import GPT, Config
from litgpt.utils import save_config

torch.manual_seed(0)
config = Config(name="tiny", block_size=32, padded_vocab_size=len(VOCABULARY), n_layer=1, n_head=2, n_embd=32)
write_tokenizer("model")
save_config(config, Path("model"))
torch.save(GPT(config).state_dict(), "model/lit_model.pth")

Path("texts").mkdir()
for seed in range(3):
    Path(f"texts/{seed}.txt").write_text("\n".join(sentences(512, seed)))
pairs = zip(sentences(256), sentences(256, seed=1), strict=True)
write_records("instructions.jsonl", [{"instruction": question, "output": reply} for question, reply in pairs])
