"""SageMaker's operations, and those of CloudWatch, IAM and STS that its clients call."""
