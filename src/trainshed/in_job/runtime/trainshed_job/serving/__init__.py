"""A worker of `trainshed serve`: it loads a model in the environment that trained it, and answers requests."""
