"""SageMaker's API and those around it, as a face on the same jobs. `access` and `control` are its clients' side."""
