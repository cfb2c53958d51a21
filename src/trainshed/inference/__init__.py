"""Answering predictions as a SageMaker endpoint would.

    HTTP, or files -> one queue -> workers, each in the model's own environment

The server itself runs in Trainshed's interpreter, so nothing is installed beside the model.
"""
