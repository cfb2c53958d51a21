"""Saves a tiny text classifier with random weights, as `save_pretrained` does, and prints what it makes of texts."""

import json
import os

import transformers

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "film", "plot", "dreadful", "splendid", "långt"]
TEXTS = ["splendid film", "dreadful, the plot"]

folder = os.environ["SM_MODEL_DIR"]
with open(f"{folder}/vocab.txt", "w", encoding="utf-8") as vocabulary:
    vocabulary.write("\n".join(WORDS))
transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
transformers.set_seed(0)
config = transformers.BertConfig(
    vocab_size=len(WORDS),
    hidden_size=16,
    intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=1,
    initializer_range=0.2,
    id2label={0: "dålig", 1: "bra"},
)
transformers.BertForSequenceClassification(config).save_pretrained(folder)
print("REPORT", json.dumps(transformers.pipeline("text-classification", folder)(TEXTS)))
