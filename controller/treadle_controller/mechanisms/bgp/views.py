"""The sessions as the API and the alerts show them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from treadle_controller.mechanisms.vrfs.routes import silent_next_hops
from treadle_controller.state import State, Trouble

if TYPE_CHECKING:
    from treadle_controller.mechanisms.bgp.peer import Peer

LINK_DOWN = "its link is down"

_DOWN_FOR_S, _OUTDATED_FOR_S = 10.0, 30.0


@dataclass
class RouteView:
    """A prefix that was received or announced. A stale one is from before a restart."""

    prefix: str
    status: Literal["accepted", "stale", "refused", "announced"]
    as_path: list[int] | None = None
    reason: str | None = None


@dataclass
class SessionView:
    """`problem` is null while the session is established. `refused` counts by reason."""

    router: str
    asn: int
    address: str
    local_address: str
    problem: str | None
    since_s: float
    accepted: int
    stale: int
    refused: dict[str, int]
    announced: int
    is_written: bool
    """Whether every switch in reach holds all that the sessions have accepted."""
    routes: list[RouteView] | None
    waiting: str | None = None
    """Why it still has the settings of an earlier fabric."""


def describe(
    peers: Iterable["Peer"],
    waiting: Mapping[str, str],
    router: str | None,
    limit: int,
    *,
    is_written: bool,
) -> list[SessionView]:
    """Return every session, or one router's with up to `limit` routes of each status."""
    return [
        SessionView(
            peer.session.router,
            peer.session.peer_asn,
            str(peer.session.peer),
            str(peer.local),
            peer.problem,
            peer.since_s,
            accepted=sum(feed.count for feed in peer.feeds),
            stale=sum(len(feed.stale) for feed in peer.feeds),
            refused=Counter(why for feed in peer.feeds for _, why in feed.refused.values()),
            announced=len(peer.announced),
            is_written=is_written,
            routes=list(_routes(peer, limit)) if router else None,
            waiting=waiting.get(peer.session.router) if peer.is_outdated else None,
        )
        for peer in peers
        if router in (None, peer.session.router) and peer.has_feeds
    ]


def _routes(peer: "Peer", limit: int) -> Iterator[RouteView]:
    for prefix in sorted(peer.announced)[:limit]:
        yield RouteView(str(prefix), "announced")
    for feed in peer.feeds:
        for prefix, (path, reason) in sorted(feed.refused.items())[:limit]:
            yield RouteView(str(prefix), "refused", list(path.asns or ()), reason)
        for prefix, path in sorted(feed.paths())[:limit]:
            as_path = None if path.asns is None else list(path.asns)
            yield RouteView(str(prefix), "stale" if prefix in feed.stale else "accepted", as_path)


def troubles(
    state: State, peers: Sequence["Peer"], waiting: Mapping[str, str]
) -> Iterator[Trouble]:
    """Yield each session that is down, or has more routes than it may.

    A dead link and a silent router have alerts of their own.
    """
    for peer in peers:
        subject, router = str(peer.session), peer.session.router
        is_gone = state.fabric.routers[router].link in state.down or router in silent_next_hops(
            state
        )
        if peer.problem and not is_gone:
            summary = f"the BGP session with {subject} is down"
            yield Trouble(subject, summary, peer.problem, _DOWN_FOR_S, "bgp_session")
        elif full := next((feed for feed in peer.feeds if feed.waiting), None):
            summary = f"{subject} sends more routes than the {full.count:,} that are taken"
            cause = full.refused[next(iter(full.waiting))][1]
            yield Trouble(subject, summary, cause, 0, "bgp_session")
    if not any(each.problem for each in peers):  # or else that is the likely cause
        for router, reason in waiting.items():
            summary = f"the BGP session with {router} does not have its new settings"
            yield Trouble(router, summary, reason, _OUTDATED_FOR_S, "bgp_session")
