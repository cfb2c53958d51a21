"""Keeping what hosts put in /opt/ml/checkpoints, and giving it to the hosts of the next attempt.

The words used here:

- A *place* is the folder or S3 prefix in which a job's checkpoints are kept. What has arrived there is *published*.
- A *survey* lists one host's checkpoint folder, with all that is known of how each file was written.
- The *stage* is a folder in which copies wait to be published.
- A *commit* takes a place from one whole state to the next, all or nothing.

`mirror` runs one pass after another. In each, `host` surveys the hosts' folders, `ledger` compares them with what is
published, `rules` choose the changes that make a whole state, and `places` commit those.
"""
