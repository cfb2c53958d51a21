"""Imported whenever an interpreter of a job starts, before the script.

The job's variables say which hooks it needs. Each is imported only then, since all of this delays every start.
"""

import os


def hook_process() -> None:
    """Install the hooks whose values differ from job to job. A standby's fork does so again, with its own."""
    if "TRAINSHED_CRASH_NOTE" in os.environ:
        from trainshed_job import crash_note

        crash_note.install(os.environ["TRAINSHED_CRASH_NOTE"])

    if os.environ.get("TRAINSHED_SAVE_NOTES"):
        from trainshed_job import save_notes

        save_notes.install(os.environ["TRAINSHED_SAVE_NOTES"], os.environ["TRAINSHED_CHECKPOINTS"])

    if "TRAINSHED_GPUS" in os.environ:
        from trainshed_job import own_gpus

        own_gpus.install(os.environ["TRAINSHED_GPUS"])

    if os.environ.get("TRAINSHED_SERVER"):
        from trainshed_job import sdk

        sdk.install()

    if os.environ.get("TRAINSHED_LOADING_WORKER"):
        from trainshed_job import pip_turns

        pip_turns.install()

    if "PMI_FD" in os.environ:
        from trainshed_job import mpi_exit, mpi_vendor

        mpi_exit.install()
        mpi_vendor.install()


def _hook_sandbox() -> None:
    """Install the hooks that make up for what the sandbox cannot do."""
    if os.environ.get("TRAINSHED_SYSTEM_FOLDERS"):
        from trainshed_job import package_guard

        package_guard.protect_system(os.environ["TRAINSHED_SYSTEM_FOLDERS"])

    if os.environ.get("TRAINSHED_HOSTS"):
        from trainshed_job import host_names

        host_names.install(os.environ["TRAINSHED_HOSTS"])

    if os.environ.get("TRAINSHED_LOOPBACK_ONLY"):
        from trainshed_job import after_import

        after_import.watch(("torch.distributed", "tensorflow.python.distribute"), _guard_listeners)


def _guard_listeners(*_: object) -> None:
    from trainshed_job import loopback_only

    loopback_only.install()


def _hook_imports() -> None:
    """Install the hooks that change what an import gives. Jobs share a standby only if they agree on these."""
    if os.environ.get("TRAINSHED_IMAGE_MODULES"):
        from trainshed_job import additions

        additions.install(os.environ["TRAINSHED_IMAGE_MODULES"])

    if os.environ.get("TRAINSHED_PROBE"):
        from trainshed_job import probe

        probe.install()

    if os.environ.get("TRAINSHED_GPUS") and os.environ.get("TRAINSHED_GPU_CHECK", "").lower() != "off":
        from trainshed_job import gpu_check

        gpu_check.install()

    if os.environ.get("TRAINSHED_COMPAT"):
        from trainshed_job import keras2

        keras2.install()

    if os.environ.get("TRAINSHED_COMPAT") == "tf1":
        from trainshed_job import tensorflow1

        tensorflow1.install()


hook_process()
_hook_imports()
_hook_sandbox()
