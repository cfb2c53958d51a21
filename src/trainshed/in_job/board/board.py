"""Runs TensorBoard, in an environment that has it, for `trainshed tensorboard`.

TensorBoard has no login, and every user of a machine can reach a loopback port. So it answers only below a secret
path, which comes in a variable, since `ps` would show an argument.
"""

import os
import sys
import threading

from tensorboard import program  # type: ignore[import-not-found]


def main() -> None:
    folder, port, answer = sys.argv[1:]
    board = program.TensorBoard()
    board.configure(
        logdir=folder,
        host="127.0.0.1",
        port=int(port) if port else None,  # with none, it takes the first free one from 6006 on
        path_prefix="/" + os.environ["TRAINSHED_BOARD_TOKEN"],
        load_fast="false",  # that loader is a second server, with a port that is open to all
        reload_multifile=True,  # several ranks write at once
        reload_interval=2,
    )
    try:
        address = board.launch()
    except program.TensorBoardServerException as error:
        sys.exit(error.msg)
    with open(int(answer), "w") as pipe:
        pipe.write(address)
    threading.Event().wait()


if __name__ == "__main__":
    main()
