"""A small process that outlives a killed learner, just to clear away what is left of its Ray.

Ray's own agents would linger for a minute, trying to report to the part of Ray that has died.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


def start_janitor(folder: Path, processes: Iterable[psutil.Process]) -> subprocess.Popen[bytes]:
    """It acts once its input closes: when the result is exited as a context, or we die."""
    pids = [str(process.pid) for process in processes]
    command = [sys.executable, "-P", __file__, str(folder), *pids]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def main(folder: str, *pids: str) -> None:
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()  # psutil spares a later process that has been given the same id.
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
