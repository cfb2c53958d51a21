"""Runs every check of the built-in algorithm in one process, since importing XGBoost takes longer than any of them."""

import sys
import traceback

import serving_checks
import training_checks

from trainshed_job.builtin_xgboost import metrics

print("metrics:", *sorted(metrics.NAMES))
failed = []
for name, check in {**vars(training_checks), **vars(serving_checks)}.items():
    if name.startswith("check_"):
        try:
            check()
            print("passed:", name)
        except Exception:
            traceback.print_exc()
            failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
