"""A worker of `trainshed serve`: it loads a model in the environment that trained it, and answers requests.

`worker` is the process's loop. It gives each request to `handlers`, for SageMaker's Python handlers and their
`defaults`, or to `tensorflow_serving`, for SavedModels. NumPy and the frameworks are imported only where they are
used, since a model's environment may lack them.
"""
