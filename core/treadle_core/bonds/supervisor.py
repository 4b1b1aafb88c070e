"""Runs the watcher in the background, and starts it again whenever it ends.

A real server may have no service manager that knows of it, and a lab's host has none.
"""

import fcntl
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

_SHORTEST_LIFE_S = 1.0
"""A child that ends sooner is replaced only then, so that one which cannot run takes no core."""


def go_into_background(lock: Path) -> None:
    """Go on in a new process group, which holds a lock on this file and has its id there."""
    descriptor = os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        os.read(reader, 1)  # until the group exists
        os.truncate(descriptor, os.write(descriptor, b"%d\n" % child))
        os._exit(0)
    os.setsid()
    os.close(reader)
    os.close(writer)
    os.chdir("/")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(nowhere, standard)


def supervise(work: Callable[[], None]) -> None:
    """Keep `work` running in a child, until SIGTERM. That raises SystemExit in the child."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # it may have been inherited as ignored
    awaited = {signal.SIGTERM, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    while True:
        started_s = time.monotonic()
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGTERM, _exit_once)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, awaited)
                work()
            finally:
                os._exit(1)
        while not os.waitpid(child, os.WNOHANG)[0]:
            if signal.sigwait(awaited) == signal.SIGTERM:
                os.kill(child, signal.SIGTERM)
                os.kill(child, signal.SIGCONT)
                os.waitpid(child, 0)
                return
        wait_s = max(0, started_s + _SHORTEST_LIFE_S - time.monotonic())
        if signal.sigtimedwait({signal.SIGTERM}, wait_s):
            return


def _exit_once(*_: object) -> None:
    """A signal to the whole group comes twice, and must not cut short the child's last work."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise SystemExit
