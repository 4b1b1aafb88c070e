"""Delays what an interface sends, on kernels with or without `netem`.

    interface ──nft──► TAP device ──► a thread holds the frame ──► TAP device ──nft──► interface

On its second pass a frame has a mark, by which the rules for delay and for loss let it through.
"""

import fcntl
import os
import struct
import threading
from itertools import count
from pathlib import Path

from treadle_core.cbuild import build_library, open_library
from treadle_core.errors import TreadleError
from treadle_lab.live.losses import DELAYED_MARK, NFT
from treadle_lab.live.namespaces import run

_C = Path(__file__).parent / "c"
_TUNSETIFF, _TAP_WITH_NO_HEADER = 0x400454CA, 0x1002
_TAP_MTU, _TAP_FRAMES = 65000, 10_000
_NUMBERS = count()


class DelayLine:
    """Delays the frames of an interface in the network namespace of `pid`, until it is closed."""

    def __init__(self, interface: str, pid: int, delay_ns: int) -> None:
        self._tap = tap = f"_delay{next(_NUMBERS)}"
        self._enter = "nsenter", f"--net=/proc/{pid}/ns/net"
        _, c = open_library(build_library("delay_line", [_C / "delay_line.c"]), _C / "delay_line.h")
        try:
            tap_fd = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        except OSError as error:
            raise TreadleError(f"a link's delay needs /dev/net/tun: {error.strerror}") from None
        fcntl.ioctl(tap_fd, _TUNSETIFF, struct.pack("16sH22x", tap.encode(), _TAP_WITH_NO_HEADER))

        def hold_frames() -> None:
            c.delay_line_run(tap_fd, delay_ns)
            os.close(tap_fd)

        threading.Thread(target=hold_frames, name="treadle-delay", daemon=True).start()
        run("ip", "link", "set", "dev", tap, "netns", str(pid))
        settings = f"addrgenmode none arp off mtu {_TAP_MTU} txqueuelen {_TAP_FRAMES}"
        commands = f"link set dev {tap} {settings}\nlink set dev {tap} up\n"
        run(*self._enter, "ip", "-batch", "-", text=commands)
        rules = f"""table netdev {tap} {{
            chain out {{
                type filter hook egress device "{interface}" priority 1;
                meta mark != {DELAYED_MARK} fwd to "{tap}"
            }}
            chain back {{
                type filter hook ingress device "{tap}" priority 0;
                meta mark set {DELAYED_MARK} fwd to "{interface}"
            }}
        }}
        """
        run(*self._enter, *NFT, text=rules)

    def close(self) -> None:
        """End the delay. The frames that it holds are lost."""
        run(*self._enter, *NFT, text=f"delete table netdev {self._tap}\n")
        run(*self._enter, "ip", "link", "delete", "dev", self._tap)
