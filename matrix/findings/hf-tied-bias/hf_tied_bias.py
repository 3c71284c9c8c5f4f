"""from_pretrained gives RoBERTa's output layer a bias of zeros, and not the saved one."""

import sys

from transformers import RobertaConfig, RobertaForMaskedLM

step, directory = sys.argv[1:]
if step == "save":
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = RobertaForMaskedLM(RobertaConfig(vocab_size=8, **sizes))
    model.lm_head.bias.data.fill_(1)
    model.save_pretrained(directory)
else:
    bias = RobertaForMaskedLM.from_pretrained(directory).lm_head.decoder.bias
    assert bias.eq(1).all(), f"differs: the bias is {bias.tolist()}"
