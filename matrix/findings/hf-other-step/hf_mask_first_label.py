"""Give each text's first token, which is never predicted, the label -100. All versions then count the same tokens."""

import hf_trainer

REQUIRES = ["accelerate", "transformers.Trainer", "transformers.LlamaForCausalLM"]
save, load, TOLERANCE = hf_trainer.save, hf_trainer.load, hf_trainer.TOLERANCE

for sample in hf_trainer.DATA:
    sample["labels"] = sample["labels"].clone()
    sample["labels"][0] = -100
