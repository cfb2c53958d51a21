"""The script of a job that runs the built-in XGBoost algorithm."""

from trainshed_job.builtin_xgboost.training import main

if __name__ == "__main__":
    main()
