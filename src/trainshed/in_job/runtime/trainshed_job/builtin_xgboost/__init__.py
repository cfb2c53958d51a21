"""SageMaker's built-in XGBoost algorithm, for training and for serving. It runs on XGBoost 0.90 to 3.x."""
