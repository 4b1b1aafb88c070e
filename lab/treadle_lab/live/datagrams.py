"""A UDP flow for `trace` to watch: bursts of datagrams, ten a second, until it is stopped."""

import socket
import sys
import time

_PERIOD_S = 0.1
_LONGEST_S = 60


def main(source: str, destination: str, port: int, size_bytes: int, burst: int) -> None:
    """Send from one address to another."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.bind((source, 0))
        for _ in range(round(_LONGEST_S / _PERIOD_S)):
            for _ in range(burst):
                sender.sendto(bytes(size_bytes), (destination, port))
            time.sleep(_PERIOD_S)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
