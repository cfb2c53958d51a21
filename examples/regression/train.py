"""Linear regression by gradient descent on scikit-learn's diabetes set: an ordinary SageMaker script."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

import joblib
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import SGDRegressor
from sklearn.metrics import r2_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--learning-rate", type=float, default=0.01)
    parser.add_argument("--l2", type=float, default=1e-4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model-dir", type=Path, default=os.environ["SM_MODEL_DIR"])
    parser.add_argument("--output-dir", type=Path, default=os.environ["SM_OUTPUT_DATA_DIR"])
    return parser.parse_args()


def rmse(truth: np.ndarray, prediction: np.ndarray) -> float:
    return float(np.sqrt(np.mean((truth - prediction) ** 2)))


def fit(features: np.ndarray, target: np.ndarray, args: argparse.Namespace) -> Pipeline:
    scaler = StandardScaler().fit(features)
    scaled = scaler.transform(features)
    regressor = SGDRegressor(eta0=args.learning_rate, alpha=args.l2, random_state=np.random.RandomState(args.seed))
    checkpoint, done = Path(os.environ["SM_INPUT_DIR"]).with_name("checkpoints") / "progress.joblib", 0
    if checkpoint.exists():
        done, regressor = joblib.load(checkpoint)
    for epoch in range(done + 1, args.epochs + 1):
        regressor.partial_fit(scaled, target)
        joblib.dump((epoch, regressor), partial := checkpoint.with_suffix(".partial"))
        partial.replace(checkpoint)
        if epoch == 1 or epoch % 5 == 0 or epoch == args.epochs:
            print(f"epoch={epoch} train_rmse={rmse(target, regressor.predict(scaled)):.3f}")
    return make_pipeline(scaler, regressor)


def model_fn(model_dir: str) -> Pipeline:
    """How SageMaker's scikit-learn server loads the model."""
    return joblib.load(Path(model_dir, "model.joblib"))


def main() -> None:
    args = parse_args()
    data = load_diabetes(scaled=False)
    held_out = np.arange(len(data.target)) % 5 == 4
    model = fit(data.data[~held_out], data.target[~held_out], args)

    truth, prediction = data.target[held_out], model.predict(data.data[held_out])
    print(f"test_rmse={rmse(truth, prediction):.3f} test_r2={r2_score(truth, prediction):.4f}")

    joblib.dump(model, args.model_dir / "model.joblib")
    weights = dict(zip(data.feature_names, model[-1].coef_.round(3).tolist()))
    (args.output_dir / "weights.json").write_text(json.dumps(weights, indent=2))


if __name__ == "__main__":
    main()
