"""Starting Trainshed's own processes: the supervisor and the agents."""

import gc
import importlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

_forking_allowed = False


def allow_forking() -> None:
    """Declare that this process runs only Trainshed, so that `launch` may fork it.

    A fork saves the 50 ms of starting Python again. It is never done to somebody else's process,
    such as a notebook's kernel, nor on macOS, whose system libraries do not survive it.
    """
    global _forking_allowed  # noqa: PLW0603
    _forking_allowed = sys.platform == "linux"


def forbid_forking() -> None:
    """Declare that this process is about to have threads, and files that no child may share."""
    global _forking_allowed  # noqa: PLW0603
    _forking_allowed = False


def launch(module: str, args: Sequence[str], stdio: Sequence[int], keep: Sequence[int] = ()) -> Callable[[], int]:
    """Run `module.main(args)` in a new session that inherits only `stdio` and `keep`.

    Returns a function that waits for the process and gives its exit status.
    """
    if _forking_allowed and threading.active_count() == 1:
        main = importlib.import_module(module).main
        pid = fork(lambda: run_as_new_process(main, args, stdio, keep))
        return lambda: wait_for(pid)

    return spawn(module, args, stdio, keep).wait


def spawn(
    module: str, args: Sequence[str], stdio: Sequence[int], keep: Sequence[int] = (), **options: Any
) -> subprocess.Popen[bytes]:
    """As `launch`, but always in a new Python, and with these further options of `Popen`."""
    # The parent's import path is passed on, since a notebook may have added Trainshed to it by hand.
    program = f"import sys; sys.path[:] = {_import_path()!r}; import {module} as m; m.main(sys.argv[1:])"
    stdin, stdout, stderr = stdio
    return subprocess.Popen(
        [sys.executable, "-P", "-c", program, *args],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=keep,
        start_new_session=True,
        **options,
    )


def fork(action: Callable[[], object]) -> int:
    """Run `action` in a child that never returns into the caller's code. Returns the child's id."""
    pid = os.fork()
    if pid == 0:
        _exit_after(action)
    return pid


def wait_for(pid: int) -> int:
    """Wait for a child, and return its exit code, or the negative of the signal that ended it."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def reset_signals() -> None:
    """Undo what `nohup` or a shell's `&` did, since an ignored signal stays ignored in every descendant."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def take_terminal(device: int) -> None:
    """Make a terminal the controlling one of this process, which leads a new session, so that Ctrl-C reaches it."""
    import fcntl
    import termios  # only interactive jobs pay for it

    fcntl.ioctl(device, termios.TIOCSCTTY, 0)
    # The end of a shell script would otherwise hang up on the program that it has started, which may be saving.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def _exit_after(action: Callable[[], object]) -> NoReturn:
    status = 1
    try:
        action()
        status = 0
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT  # the parent has had it too, and speaks for both
    except BaseException:
        import traceback  # a usual job does not otherwise load it

        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(status)


def run_as_new_process(
    main: Callable[[list[str]], None], args: Sequence[str], stdio: Sequence[int], keep: Sequence[int]
) -> None:
    """Give a fork the session and the descriptors that a new process would have, and run `main`."""
    gc.freeze()  # a collected file object of the parent's would close a descriptor that is ours by then
    os.setsid()
    for target, source in enumerate(stdio):
        os.dup2(source, target)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor not in keep:
            # Unlike `os.close`, this passes over the descriptor of the listing, which is closed by now.
            os.closerange(descriptor, descriptor + 1)
    main(list(args))


def _import_path() -> list[str]:
    """This process's import path, and the folder that holds Trainshed.

    The working folder and the script's are left out: a user's own `random.py` would shadow the standard library's.
    """
    ours = str(Path(__file__).parents[2])
    script_folder = [] if sys.flags.safe_path else sys.path[:1]
    return [entry for entry in sys.path if os.path.isabs(entry) and entry not in script_folder] + [ours]
