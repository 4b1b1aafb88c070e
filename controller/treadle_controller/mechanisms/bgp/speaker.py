"""One session's ExaBGP process: its configuration, the commands to it and the events from it.

Each session has a process of its own, so that none can disturb another. It listens on nothing.
"""

import asyncio
import getpass
import json
import logging
import os
import re
import socket
import sys
from base64 import b64encode
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path as FilePath
from typing import Any

from treadle_controller.mechanisms.bgp.policy import Path
from treadle_controller.mechanisms.bgp.sessions import Session
from treadle_controller.mechanisms.vrfs.routes import IpPrefix
from treadle_core.errors import TreadleError

log = logging.getLogger(__name__)

_FAMILIES = {4: "ipv4 unicast", 6: "ipv6 unicast"}
_VERSIONS = {family: version for version, family in _FAMILIES.items()}
_ORIGINS = {"igp": 0, "egp": 1, "incomplete": 2}
_NOTIFICATIONS = {
    (1, 0): "a malformed message",
    (2, 0): "the other side's OPEN is unacceptable",
    (2, 2): "the other side has another AS than it expects",
    (2, 6): "the other side's hold time is unacceptable",
    (3, 0): "a malformed UPDATE",
    (4, 0): "the hold time ran out",
    (6, 0): "it was told to",
    (6, 1): "the other side sent too many prefixes",
}
_GRACEFUL_RESTART = "64"
_GRACEFUL_SHUTDOWN = "65535:0"
_DISFAVOURED_PATH_LENGTH = 4
_LONGEST_LINE_BYTES = 1 << 22
_NICENESS = 5

# ExaBGP talks only to a helper process of its own. This one passes both directions on to the socket
# that it inherits as its standard error.
_HELPER = '/bin/sh -c "cat <&2 & exec cat >&2"'
_LAST_WORDS_S = 2.0


@dataclass(frozen=True)
class Opened:
    """The router's OPEN, with its graceful restart capability (RFC 4724)."""

    restart_s: int
    is_forwarding: Mapping[int, bool]
    """For each IP version that it restarts gracefully, whether it kept forwarding this time."""


@dataclass(frozen=True)
class Established:
    """The session is up."""


@dataclass(frozen=True)
class Ended:
    """The session is down. It `is_graceful` unless either side sent a NOTIFICATION."""

    reason: str
    is_graceful: bool


@dataclass(frozen=True)
class Update:
    """Some of an UPDATE's prefixes. With no `path`, they are withdrawn."""

    version: int
    prefixes: list[str]
    path: Path | None


@dataclass(frozen=True)
class EndOfRib:
    """The router has sent all of its routes of one IP version."""

    version: int


Event = Opened | Established | Ended | Update | EndOfRib


class Speaker:
    """A running ExaBGP."""

    def __init__(
        self,
        session: Session,
        password: bytes,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.announced: frozenset[IpPrefix] = frozenset()
        self._is_disfavoured = False
        self._session, self._reader, self._writer = session, reader, writer
        self._secret = b64encode(password)  # as an error in the configuration would show it

    def announce(self, prefixes: Collection[IpPrefix], *, is_disfavoured: bool) -> None:
        """Announce these and no others. The new ones go first, so that none leaves a gap."""
        next_hops = {int(each.version): each for each in self._session.next_hops}
        wanted = frozenset(each for each in prefixes if each.version in next_hops)
        attributes = ""
        if is_disfavoured:  # the longer path is for a router that ignores the community
            path = f"{self._session.local_asn} " * _DISFAVOURED_PATH_LENGTH
            attributes = f" community [ {_GRACEFUL_SHUTDOWN} ] as-path [ {path}]"
        new = wanted - self.announced if is_disfavoured == self._is_disfavoured else wanted
        for prefix in sorted(new):
            self._send(f"announce route {prefix} next-hop {next_hops[prefix.version]}{attributes}")
        for prefix in sorted(self.announced - wanted):
            self._send(f"withdraw route {prefix} next-hop {next_hops[prefix.version]}")
        self.announced, self._is_disfavoured = wanted, is_disfavoured

    def end_of_rib(self) -> None:
        """Tell the router that it has all our prefixes, so that it drops any stale ones."""
        for version in self._session.versions:
            self._send(f"announce eor {_FAMILIES[version]}")

    def refresh(self, version: int) -> None:
        """Ask the router to send its routes again."""
        self._send(f"announce route-refresh {_FAMILIES[version]}")

    async def next_events(self) -> list[Event] | None:
        """Wait for ExaBGP's next message. Return None if it has ended."""
        try:
            line = await self._reader.readline()
        except ConnectionError:
            return None
        if line.startswith(b"{"):
            try:
                return list(events_in(json.loads(line)))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise TreadleError(f"ExaBGP's message cannot be read: {error!r}") from None
        if line:
            text = (line.replace(self._secret, b"...") if self._secret else line).strip()
            log.info("ExaBGP for %s: %s", self._session, text.decode(errors="replace"))
        return [] if line else None

    def _send(self, command: str) -> None:
        if not self._writer.is_closing():
            self._writer.write(f"{command}\n".encode())


@asynccontextmanager
async def running(session: Session, password: bytes) -> AsyncIterator[Speaker]:
    """Run ExaBGP for the length of the block. It ends with no NOTIFICATION, as in a restart."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        script = str(FilePath(__file__).with_name("run_exabgp.py"))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", script, str(os.getpid())),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=theirs.fileno(),
            env=_environment(),
            start_new_session=True,  # Ctrl-C reaches only the controller, which then ends it
        )
        try:
            theirs.close()
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + _NICENESS)
            assert process.stdin
            process.stdin.write(configuration(session, password).encode())
            process.stdin.close()
            reader, writer = await asyncio.open_connection(sock=ours, limit=_LONGEST_LINE_BYTES)
            ending = asyncio.create_task(process.wait())
            later = partial(asyncio.get_running_loop().call_later, _LAST_WORDS_S)
            ending.add_done_callback(lambda _: later(writer.close))  # the helper outlives it
            try:
                yield Speaker(session, password, reader, writer)
            finally:
                writer.transport.abort()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def configuration(session: Session, password: bytes) -> str:
    """Return ExaBGP's configuration. A TTL of 255 also suits a router that checks it (RFC 5082)."""
    secret = f'md5-password "{b64encode(password).decode()}"; md5-base64 true;' * bool(password)
    return f"""
        process treadle {{ run {_HELPER}; encoder json; }}
        neighbor {session.peer} {{
            local-address {session.local}; router-id {session.router_id};
            local-as {session.local_asn}; peer-as {session.peer_asn};
            hold-time {session.hold_s}; outgoing-ttl 255; {secret}
            adj-rib-in false; manual-eor true;
            capability {{ graceful-restart {session.restart_s}; route-refresh enable; }}
            family {{ {" ".join(f"{_FAMILIES[version]};" for version in session.versions)} }}
            api {{
                processes [ treadle ]; neighbor-changes;
                receive {{ parsed; open; update; }}
            }}
        }}
    """.replace("{ ", "{\n").replace("; ", ";\n")


def events_in(message: Mapping[str, Any]) -> Iterator[Event]:
    """Read one of ExaBGP's JSON messages."""
    news = message.get("neighbor", {})
    if news.get("state") == "up":
        yield Established()
    elif news.get("state") == "down":
        yield Ended(_explained(news["reason"]), is_graceful="notification" not in news["reason"])
    elif "open" in news:
        restart = news["open"]["capabilities"].get(_GRACEFUL_RESTART, {})
        flags = {f.replace("/", " "): e for f, e in restart.get("address-family-flags", {}).items()}
        is_forwarding = {_VERSIONS[f]: bool(each) for f, each in flags.items() if f in _VERSIONS}
        yield Opened(restart.get("time", 0), is_forwarding)
    elif end := news.get("message", {}).get("eor"):
        if version := _VERSIONS.get(f"{end['afi']} {end['safi']}"):
            yield EndOfRib(version)
    elif update := news.get("message", {}).get("update"):
        for family, version in _VERSIONS.items():
            if withdrawn := update.get("withdraw", {}).get(family):
                yield Update(version, [each["nlri"] for each in withdrawn], None)
            # A packet goes to the router itself, whatever next hop it names.
            for announced in update.get("announce", {}).get(family, {}).values():
                path = _path(update.get("attribute", {}))
                yield Update(version, [each["nlri"] for each in announced], path)


def _explained(reason: str) -> str:
    """Put the commonest NOTIFICATIONs (RFC 4271, 4486) into an operator's words."""
    if not (found := re.match(r"notification (sent|received) \((\d+),(\d+)\)", reason)):
        return "the router has closed or refused the connection" if "closing" in reason else reason
    code, subcode = int(found[2]), int(found[3])
    meaning = _NOTIFICATIONS.get((code, subcode)) or _NOTIFICATIONS.get((code, 0), "an error")
    sender = "the border" if found[1] == "sent" else "the router"
    return f"{sender} ended it: {meaning} (notification {code},{subcode})"


def _path(attributes: Mapping[str, Any]) -> Path:
    segments = attributes.get("as-path", {}).values()
    length = sum(len(each["value"]) if each["element"] == "as-sequence" else 1 for each in segments)
    asns = tuple(asn for each in segments for asn in each["value"])
    return Path(
        length, _ORIGINS.get(attributes.get("origin", ""), 2), attributes.get("med", 0), asns
    )


def _environment() -> dict[str, str]:
    """None of the user's own settings for ExaBGP applies, since one could make it listen."""
    kept = {k: v for k, v in os.environ.items() if not k.lower().startswith(("exabgp", "treadle"))}
    settings = {
        "tcp_bind": "",
        "api_cli": "false",
        "api_ack": "false",
        "api_terminate": "true",
        "log_enable": "false",
        "cache_attributes": "false",  # which a router could fill
        "daemon_user": "root" if os.getuid() == 0 else getpass.getuser(),
    }
    own = {"EXABGP_ENVFILE": os.devnull}
    return kept | {f"exabgp_{k}": v for k, v in settings.items()} | own
