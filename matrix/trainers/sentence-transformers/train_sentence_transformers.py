"""Train a SentenceTransformer in the way of the library's training overview. Give OUTPUT [CHECKPOINT]."""

import sys
from typing import Optional

from datasets import load_dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss


def main(output: str, checkpoint: Optional[str] = None) -> None:
    model = SentenceTransformer("model", device="cpu")
    arguments = SentenceTransformerTrainingArguments(
        output_dir=output,
        use_cpu=True,
        per_device_train_batch_size=8,
        batch_sampler="no_duplicates",
        learning_rate=1e-3,
        warmup_steps=2,
        max_steps=20,
        save_steps=4,
        logging_steps=1,
        report_to="none",
    )
    pairs = load_dataset("data", split="train")
    loss = MultipleNegativesRankingLoss(model)
    trainer = SentenceTransformerTrainer(model=model, args=arguments, train_dataset=pairs, loss=loss)
    trainer.train(resume_from_checkpoint=checkpoint)


if __name__ == "__main__":
    main(*sys.argv[1:])
