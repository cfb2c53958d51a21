"""The values that every package shares: specs, plans, events, errors and SageMaker's contract. No I/O."""
