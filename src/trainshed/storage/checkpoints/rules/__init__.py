"""Deciding which changes in the hosts' folders make a whole state. Nothing here touches a file.

The words used here, for a script that has saved step-1/ and step-2/, each with model.pt and optimizer.pt:

- A *checkpoint* is the files that are of use only together: those of step-2/.
- A *series* is the checkpoints that differ only in their numbers: step-1/ and step-2/.
- A file's *role* is its name without what changes from save to save: step-#/model.pt.
- A checkpoint's *shape* is how many files it has in each role.
- A file's *forerunner* is the published file of its name, or else of its role: step-1/model.pt.
- A *pointer* is a link or a short text that names a checkpoint, such as `latest`.
- A *disruption* is an event that may have cut a save short: a signal, a crash, or the death of a rank or of the agent.
"""
