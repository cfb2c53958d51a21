"""Commits for an elastic state whose class overrides `save`.

Horovod's ranks outlive a failure, so `save` may keep its copy anywhere in memory. Here the script starts again, so
that copy must be found (`reach`), written out (`snapshots`) and put back (`contents`) before `restore` can use it.
"""
