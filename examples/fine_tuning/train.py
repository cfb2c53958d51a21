"""Fine-tune a pretrained encoder to classify texts, with the Trainer of transformers."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

import transformers


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="its name on the Hugging Face Hub")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def read_channel(name: str) -> list[dict[str, str]]:
    """The rows of a channel's JSON Lines files, each with a text and a label."""
    files = sorted(Path(os.environ[f"SM_CHANNEL_{name.upper()}"]).glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def encode(rows: list[dict[str, str]], tokenizer, labels: list[str]) -> list[dict]:
    return [{**tokenizer(row["text"], truncation=True), "label": labels.index(row["label"])} for row in rows]


def main() -> None:
    args = parse_args()
    transformers.set_seed(args.seed)
    train_rows = read_channel("train")
    test_rows = read_channel("test")
    labels = sorted({row["label"] for row in train_rows})

    # Cut at the front, so that a long review keeps its verdict. Both settings are saved with the tokenizer.
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        args.model, model_max_length=args.max_tokens, truncation_side="left"
    )
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        args.model, id2label=dict(enumerate(labels)), label2id={label: index for index, label in enumerate(labels)}
    )
    settings = transformers.TrainingArguments(
        output_dir=os.environ["SM_OUTPUT_DATA_DIR"],
        num_train_epochs=args.epochs,
        per_device_train_batch_size=args.batch_size,
        learning_rate=args.learning_rate,
        seed=args.seed,
        logging_steps=10,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model=model,
        args=settings,
        train_dataset=encode(train_rows, tokenizer, labels),
        data_collator=transformers.DataCollatorWithPadding(tokenizer),
    )
    trainer.train()

    tested = trainer.predict(encode(test_rows, tokenizer, labels))
    accuracy = (tested.predictions.argmax(axis=1) == tested.label_ids).mean()
    print(f"test_accuracy={accuracy:.4f}")
    trainer.save_model(os.environ["SM_MODEL_DIR"])
    tokenizer.save_pretrained(os.environ["SM_MODEL_DIR"])


if __name__ == "__main__":
    main()
