"""transformers 4 does not read the rope_theta that transformers 5 saved."""

import sys

from transformers import LlamaConfig, LlamaForCausalLM

step, directory = sys.argv[1:]
if step == "save":
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=8, rope_theta=500000.0, **sizes)).save_pretrained(directory)
else:
    config = LlamaForCausalLM.from_pretrained(directory).config
    theta = getattr(config, "rope_theta", None) or config.rope_parameters["rope_theta"]
    assert theta == 500000, f"differs: rope_theta is {theta}"
