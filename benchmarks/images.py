"""What an image adds to the start of a usual job. Linux only.

The image is in an OCI folder, and in the tests' registry on loopback, which `make test` installs.
"""

import argparse
import compileall
import os
from pathlib import Path

import trainshed

from harness import TRAINSHED, alternate, command, cut_off_network, hardware, scratch_home
from support.images import build_image, python_layer, script
from support.registry import running_registry

ORDINARY = "no image"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--image", help="the reference of another image to time, which has a /bin/sh")
    arguments = parser.parse_args()
    compileall.compile_dir(Path(trainshed.__file__).parent, quiet=1)
    cut_off_network()
    print(hardware())
    with scratch_home() as scratch, running_registry(scratch) as registry:
        os.environ["TRAINSHED_CACHE"] = f"{scratch}/cache"
        program = scratch / "code/train.sh"
        program.parent.mkdir()
        program.write_text("#!/bin/sh\n")
        image = build_image(scratch / "image", {"usr/bin/train": script("")}, base=python_layer())
        os.environ.update(registry.log_in(scratch / "docker"))
        commands = {
            ORDINARY: [program],
            "the image's own program": ["--image", image],
            "the same by a registry's tag": ["--image", registry.push(image)],
            "a script in the image": [program, "--image", image],
        }
        if arguments.image:
            commands["the same in the other image"] = [program, "--image", arguments.image]
        contenders = {name: command([TRAINSHED, "run", *words]) for name, words in commands.items()}
        medians = alternate(contenders, arguments.rounds)
    print("\nAn empty shell script, from command to exit")
    for name, seconds in medians.items():
        print(f"  {name:32} {seconds:.3f} s   {seconds - medians[ORDINARY]:+.3f} s")


if __name__ == "__main__":
    main()
