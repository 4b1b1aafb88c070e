"""Delays one direction of a link, on kernels with or without `netem`.

    sender ──nft──► a TAP device ──► a thread holds the frame ──► a TAP device ──tc──► receiver

The link's own veth then carries only the carrier, and its sender's rules for loss still apply.
"""

import fcntl
import os
import struct
import threading
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from treadle_core.cbuild import build_library, open_library
from treadle_core.errors import TreadleError
from treadle_lab.live.losses import NFT
from treadle_lab.live.namespaces import run

_C = Path(__file__).parent / "c"
_TUNSETIFF, _TAP_WITH_NO_HEADER = 0x400454CA, 0x1002
_TAP_MTU, _TAP_FRAMES = 65000, 10_000
_NUMBERS = count()


class Interface(NamedTuple):
    """One in the network namespace of `pid`."""

    name: str
    pid: int
    mac: str | None = None
    """A host's. Its TAP device must have the same, or Linux takes the frames for another host's."""
    qdisc: Sequence[str] = ()
    """A host's. Delayed frames bypass its own, so its TAP device gets one too."""

    def run(self, *command: str, text: str | None = None) -> None:
        """Run a command in its namespace."""
        run("nsenter", f"--net=/proc/{self.pid}/ns/net", *command, text=text)


class DelayLine:
    """Delays frames until it is closed."""

    def __init__(self, sender: Interface, receiver: Interface, delay_ns: int) -> None:
        _, c = open_library(build_library("delay_line", [_C / "delay_line.c"]), _C / "delay_line.h")
        (self._entry, entry_fd), (self._exit, exit_fd) = _tap(sender.pid), _tap(receiver.pid)

        def hold_frames() -> None:
            c.delay_line_run(entry_fd, exit_fd, delay_ns)
            os.close(entry_fd)
            os.close(exit_fd)

        threading.Thread(target=hold_frames, name="treadle-delay", daemon=True).start()
        redirect = f"u32 match u32 0 0 action mirred ingress redirect dev {receiver.name}"
        commands = "qdisc add dev {0} ingress\nfilter add dev {0} ingress protocol all {1}\n"
        receiver.run("tc", "-batch", "-", text=commands.format(self._exit.name, redirect))
        if receiver.mac:
            receiver.run("ip", "link", "set", self._exit.name, "address", receiver.mac)
        if sender.qdisc:
            sender.run("tc", "qdisc", "replace", "dev", self._entry.name, "root", *sender.qdisc)
        hook = f'type filter hook egress device "{sender.name}" priority 1;'
        chain = f'chain out {{\n{hook}\nfwd to "{self._entry.name}"\n}}'
        sender.run(*NFT, text=f"table netdev {self._entry.name} {{\n{chain}\n}}\n")

    def close(self) -> None:
        """End the delay. The frames that it holds are lost. Deleting a TAP device ends the thread,
        which closes the other.
        """
        self._entry.run(*NFT, text=f"delete table netdev {self._entry.name}\n")
        self._entry.run("ip", "link", "delete", "dev", self._entry.name)


def _tap(pid: int) -> tuple[Interface, int]:
    """Make a TAP device that sends nothing of its own. Return it with its file descriptor."""
    tap = Interface(f"_delay{next(_NUMBERS)}", pid)
    try:
        tap_fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    except OSError as error:
        raise TreadleError(f"a link's delay needs /dev/net/tun: {error.strerror}") from None
    fcntl.ioctl(tap_fd, _TUNSETIFF, struct.pack("16sH22x", tap.name.encode(), _TAP_WITH_NO_HEADER))
    run("ip", "link", "set", "dev", tap.name, "netns", str(pid))
    settings = f"addrgenmode none arp off mtu {_TAP_MTU} txqueuelen {_TAP_FRAMES}"
    tap.run("ip", "-batch", "-", text=f"link set {tap.name} {settings}\nlink set {tap.name} up\n")
    return tap, tap_fd
