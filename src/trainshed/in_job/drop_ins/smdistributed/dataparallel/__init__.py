"""SageMaker's data-parallel API, built on the Horovod drop-in."""
