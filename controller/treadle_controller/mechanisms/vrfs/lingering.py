"""Keeps the exits that an operator's change removes routed for a moment.

A packet gets its exit's locator at the first leaf, and may still be in a queue when every switch
has confirmed the change. `../bgp/retired.py` does the same when a router changes its routes.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from treadle_controller.mechanisms.vrfs.routes import Exit, routes_of
from treadle_controller.state import Live, State
from treadle_core.wire.locators import EXIT_LOCATORS

LINGER_S = 0.5

VRFS_DOCUMENT = "vrfs"
"""Its key `lingering` lists exits, each with its `locator`, `turn` and `tenant`, the members that
were serving as `via`, and the others as `spares`."""


def routed_exits(state: State) -> Iterator[Exit]:
    """Yield the exits that have locators of their own, the lingering ones included."""
    in_use = routes_of(state).exits if state.fabric.has_vrfs else {}
    yield from (each for each in in_use.values() if each.locator in EXIT_LOCATORS)
    attached = state.fabric.attached
    for locator, each in {each["locator"]: each for each in _stored(state)}.items():
        via, spares = (
            tuple(e for name in names if (e := attached.get(name)) and e.tenant == each["tenant"])
            for names in (each["via"], each["spares"])
        )
        if locator not in in_use and (via or spares):
            yield Exit(locator, via, each["turn"], spares=spares)


class LingeringExits:
    """The live task, and its `Handover`. It starts from the stored document."""

    def __init__(self, live: Live) -> None:
        self.waiting: Mapping[str, str] = {}
        self._live, self._has_adopted = live, asyncio.Event()
        self._records = _stored(live.state)
        self._adopted = len(self._records)
        """How many of them, from the first, are of changes whose writes have begun."""
        self._delivering = asyncio.Lock()

    async def run(self) -> None:
        """Remove each exit when the switches have had its change for `LINGER_S`."""
        self._live.handover = self
        while True:
            while due := self._adopted:
                await self._deliver()  # this waits for all the earlier writes too
                await asyncio.sleep(LINGER_S)
                self._records, self._adopted = self._records[due:], self._adopted - due
                await self._deliver()
            self._has_adopted.clear()
            await self._has_adopted.wait()

    def cut_off(self, after: State) -> Mapping[str, str]:
        return {}

    @asynccontextmanager
    async def making_way(self, after: State) -> AsyncIterator[None]:
        state, staying = self._live.state, routes_of(after).exits
        exits = routes_of(state).exits.values()
        going = [e for e in exits if e.locator in EXIT_LOCATORS and e.locator not in staying]
        self._records += (_record(state, each) for each in going)
        try:
            if going:
                await self._deliver()
            yield
        finally:
            self._adopted = len(self._records)
            self._has_adopted.set()

    async def _deliver(self) -> None:
        async with self._delivering:
            await self._live.deliver({"lingering": list(self._records)} if self._records else {})


def _stored(state: State) -> list[dict[str, Any]]:
    return list(state.documents.get(VRFS_DOCUMENT, {}).get("lingering", ()))


def _record(state: State, way: Exit) -> dict[str, Any]:
    serving = way.serving(state.down)
    return {
        "locator": way.locator,
        "turn": way.turn,
        "tenant": way.members[0].tenant,
        "via": [each.name for each in serving],
        "spares": [each.name for each in way.members if each not in serving],
    }
