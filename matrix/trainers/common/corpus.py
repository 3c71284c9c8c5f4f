"""Generate the text that the trainers learn from, and a tokenizer for it."""

import json
import random
from pathlib import Path

WORDS = [f"w{number}" for number in range(96)]
VOCABULARY = {word: index for index, word in enumerate(["<pad>", "<unk>", "<s>", "</s>", *WORDS])}


def sentences(count: int, seed: int = 0) -> list[str]:
    generator = random.Random(seed)
    return [" ".join(generator.choices(WORDS, k=generator.randint(6, 12))) for _ in range(count)]


def write_records(name: str, records: list[dict[str, str]]) -> None:
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))


def write_tokenizer(folder: str) -> None:
    Path(folder).mkdir(exist_ok=True)
    model = {"type": "BPE", "vocab": VOCABULARY, "merges": [], "unk_token": "<unk>", "ignore_merges": True}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 64, **special}
    Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
