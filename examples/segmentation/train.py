"""ENet on CamVid with SageMaker's data-parallel API: an ordinary SageMaker script."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

import numpy as np
import tensorflow as tf
from datasets.camvid.loader import DatasetLoader
from enet.model import ENetModel, ENetParams
from trainer.data_parallel import Trainer, TrainerParams
from trainer.logging import SMMetricsLogger
from trainer.scores import Scores

import smdistributed.dataparallel.tensorflow as sdp


def parse_args() -> argparse.Namespace:
    inputs = Path(os.environ["SM_INPUT_DIR"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=70)
    parser.add_argument("--batch-size", type=int, default=4, help="for each rank")
    parser.add_argument("--learning-rate", type=float, default=0.004, help="multiplied by the number of ranks")
    parser.add_argument("--dropout-rate1", type=float, default=0.01)
    parser.add_argument("--dropout-rate2", type=float, default=0.05)
    parser.add_argument("--max-height", type=int, default=120, help="taller images are scaled down to this")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data-path", type=Path, default=inputs / "data")
    parser.add_argument("--checkpoint-path", type=Path, default=inputs.parent / "checkpoints")
    parser.add_argument("--model-path", type=Path, default=os.environ["SM_MODEL_DIR"])
    parser.add_argument("--output-path", type=Path, default=os.environ["SM_OUTPUT_DATA_DIR"])
    return parser.parse_args()


def use_own_gpu() -> None:
    gpus = tf.config.list_physical_devices("GPU")
    if gpus:
        tf.config.set_visible_devices(gpus[sdp.local_rank()], "GPU")


def make_trainer(loader: DatasetLoader, logger: SMMetricsLogger, args: argparse.Namespace) -> Trainer:
    size = (loader.img_height, loader.img_width, 3)
    model = ENetModel(ENetParams(size, loader.num_classes, args.dropout_rate1, args.dropout_rate2))
    params = TrainerParams(
        num_classes=loader.num_classes,
        batch_size=args.batch_size,
        learning_rate=args.learning_rate,
        epochs=args.epochs,
        save_checkpoint=True,
        checkpoint_path=args.checkpoint_path,
        load_best_checkpoint_after_fit=True,
    )
    return Trainer(params, loader, model, [logger])


def write_evaluation(scores: Scores, loader: DatasetLoader, file: Path) -> None:
    names = [loader.class_dict[str(index)]["name"] for index in range(loader.num_classes)]
    evaluation = {
        "mean_iou": scores.mean_iou,
        "class_iou": {name: None if np.isnan(iou) else iou for name, iou in zip(names, scores.class_iou)},
        "confusion": scores.confusion.astype(int).tolist(),
    }
    file.write_text(json.dumps(evaluation))


def main() -> None:
    args = parse_args()
    sdp.init()
    use_own_gpu()
    tf.keras.utils.set_random_seed(args.seed + sdp.rank())
    loader = DatasetLoader(args.data_path, sdp.size(), sdp.rank(), args.max_height)
    logger = SMMetricsLogger()
    test_pairs = loader.test  # a missing file should fail the job before the training, not after it

    trainer = make_trainer(loader, logger, args)
    trainer.fit()
    scores = trainer.evaluate(test_pairs)
    trainer.save_model(args.model_path)
    if sdp.rank() == 0:
        logger.report({"test_loss": scores.loss, "test_mean_iou": scores.mean_iou})
        write_evaluation(scores, loader, args.output_path / "evaluation.json")


if __name__ == "__main__":
    main()
