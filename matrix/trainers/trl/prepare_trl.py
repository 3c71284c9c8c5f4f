"""Write a tiny Llama with dropout, and texts for `trl sft`."""

from corpus import VOCABULARY, sentences, write_records, write_tokenizer
from transformers import LlamaConfig, LlamaForCausalLM, set_seed

set_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
tokens = {"vocab_size": len(VOCABULARY), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
LlamaForCausalLM(LlamaConfig(attention_dropout=0.1, **sizes, **tokens)).save_pretrained("model")
write_tokenizer("model")
write_records("data/train.jsonl", [{"text": text} for text in sentences(256)])
