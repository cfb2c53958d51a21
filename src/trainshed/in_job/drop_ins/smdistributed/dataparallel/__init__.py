"""SageMaker's data-parallel API, as thin faces on the Horovod drop-in."""
