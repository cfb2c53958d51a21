"""The launcher's side of the SDKs' local mode: stand-ins for their classes that drive Docker.

The rest of local mode stays the SDK's own, and so do its batch transform and its pipelines, which use those classes.
The stand-ins hand their work to `trainshed.aws_api.local_mode`, which runs in a child process.
"""
