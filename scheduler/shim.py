"""Stands in for a program that a library starts: takes a process group, tells the daemon, and becomes the program.

It runs as a script, on the standard library alone. `Processes.shim` writes the file that calls it.
"""

import os
import signal
import sys


def main(registry: str, argv: list[str]) -> None:
    if os.getpgrp() != os.getpid():
        os.setsid()
    try:
        # Opening fails when nobody reads the other end, so nothing starts on behalf of a dead daemon.
        os.write(os.open(registry, os.O_WRONLY | os.O_NONBLOCK), b"%d\n" % os.getpid())
    except OSError:
        sys.exit(f"{argv[0]} was not started, because the Watchbill daemon that asked for it has stopped.")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(argv[0], argv)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
