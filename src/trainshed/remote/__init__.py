"""A host on another machine, with which no file is shared.

There, a daemon starts the agent and keeps the host's files. It is reached by two streams of bytes, one for the agent
and one for files, and knows nothing of what carries them.
"""
