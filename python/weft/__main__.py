"""The `weft` command, which is a program of its own inside the package."""

import os
import pathlib
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a program would inherit that
    os.execv(pathlib.Path(__file__).with_name("bin") / "weft", ["weft", *sys.argv[1:]])


if __name__ == "__main__":
    main()
