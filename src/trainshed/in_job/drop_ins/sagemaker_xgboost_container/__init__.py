"""Trainshed's replacement for the modules of SageMaker's XGBoost image that scripts import."""
