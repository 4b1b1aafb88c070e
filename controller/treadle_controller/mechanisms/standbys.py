"""A bond's or an exit's other way, for when its port is dead. See `p4src/v1model/routing.p4`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from treadle_controller.mechanisms.vrfs.routes import Exit, by_leaf, routes_of
from treadle_controller.state import Mechanism, Planned, State, ignores_jobs
from treadle_core.wire.locators import EXIT_LOCATORS


@dataclass(frozen=True)
class Standby:
    """Intent: while `port` is dead, give packets for the locator `destination` this `locator`."""

    destination: int
    port: int
    locator: int
    covers_silence: bool = False
    """Whether that holds too while a bonded host's probes on `port` have stopped."""


class Standbys(Mechanism):
    """Lets a leaf repair the loss of a bonded host's or a router's link by itself."""

    name = "standbys"

    @ignores_jobs
    def plan(self, state: State) -> Planned:
        if not state.fabric.has_vrfs:
            return
        for nics in state.fabric.bonds:
            yield from _standbys(state, Exit(nics[0].bond, nics, 0), follows_links=False)
        for each in routes_of(state).exits.values():
            if each.locator in EXIT_LOCATORS:
                yield from _standbys(state, each, follows_links=True)


def _standbys(
    state: State, way: Exit, *, follows_links: bool
) -> Iterator[tuple[str, Sequence[Standby]]]:
    """With `follows_links`, a leaf's route has moved to a live port if it has one."""
    down, serving = state.down | way.lost, way.serving(state.down) if follows_links else ()
    for leaf, here in by_leaf(way.members).items():
        used = [each for each in here if each in serving] or here
        usual = used[way.turn % len(used)]
        standby = min(
            (each for each in way.members if each is not usual),
            key=lambda e: (
                e.link in down,
                not _reaches(state, leaf, e.switch),
                e in way.spares,
                e.switch in state.drained,
                e.switch != leaf,
            ),
        )
        # A link that is only silent may have a stalled host, so it is better than a dead one.
        has_way = standby.link not in down and _reaches(state, leaf, standby.switch)
        covers_silence = bool(usual.bond) and (has_way or usual.link in down)
        yield leaf, [Standby(way.locator, usual.port, standby.locator, covers_silence)]


def _reaches(state: State, leaf: str, other: str) -> bool:
    """Tell whether two leaves are the same, or each still has a link to another switch."""
    if leaf == other or not state.down:
        return True
    uplinks = (state.fabric.switches[name].fabric_ports for name in (leaf, other))
    return all(any(port.link not in state.down for port in ports) for ports in uplinks)
