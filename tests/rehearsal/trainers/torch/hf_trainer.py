"""Pretrain a very small GPT-2 with the Trainer of transformers."""

from dataclasses import dataclass
from typing import Literal

import torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint


@dataclass
class ScriptArguments:
    output_dir: str
    steps: int = 1_000_000
    dropout: float = 0.1
    flaw: Literal["none", "ignore-data-skip", "only-model", "no-rng-file", "from-pretrained"] = "none"


class TrainerWithFewerFiles(Trainer):
    def _save_rng_state(self, output_dir):
        pass


def main():
    (script,) = HfArgumentParser(ScriptArguments).parse_args_into_dataclasses()
    training_args = TrainingArguments(
        output_dir=script.output_dir,
        max_steps=script.steps,
        per_device_train_batch_size=4,
        learning_rate=5e-3,
        lr_scheduler_type="constant_with_warmup",
        warmup_steps=20,
        logging_steps=2,
        save_steps=4,
        save_total_limit=3,
        save_only_model=script.flaw == "only-model",
        ignore_data_skip=script.flaw == "ignore-data-skip",
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    set_seed(training_args.seed)
    dataset = [{"input_ids": row, "labels": row} for row in torch.randint(32, (128, 8))]
    dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], script.dropout)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **dropout))

    last_checkpoint = get_last_checkpoint(script.output_dir)
    if last_checkpoint and script.flaw == "from-pretrained":
        model, last_checkpoint = GPT2LMHeadModel.from_pretrained(last_checkpoint), None
    trainer_class = TrainerWithFewerFiles if script.flaw == "no-rng-file" else Trainer
    trainer = trainer_class(model=model, args=training_args, train_dataset=dataset)
    trainer.train(resume_from_checkpoint=last_checkpoint)


if __name__ == "__main__":
    main()
