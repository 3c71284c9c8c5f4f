"""Write a tiny BERT with dropout, and pairs of sentences."""

from corpus import VOCABULARY, sentences, write_records, write_tokenizer
from transformers import BertConfig, BertModel, set_seed

set_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
BertModel(BertConfig(vocab_size=len(VOCABULARY), max_position_embeddings=64, **sizes)).save_pretrained("model")
write_tokenizer("model")
pairs = zip(sentences(256), sentences(256, seed=1), strict=True)
write_records("data/train.jsonl", [{"anchor": anchor, "positive": positive} for anchor, positive in pairs])
