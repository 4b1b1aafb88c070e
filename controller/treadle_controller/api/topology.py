"""The fabric's shape, for those who draw it."""

from functools import lru_cache

from fastapi import APIRouter

from treadle_controller.api.access import Running
from treadle_controller.ui.scene import Topology, topology_of

router = APIRouter(tags=["fabric"])

_topology_of = lru_cache(maxsize=1)(topology_of)


@router.get("/topology")
async def topology(service: Running, unless: str | None = None) -> Topology | None:
    """The switches, endpoints and links, or null if their digest is still `unless`."""
    found = _topology_of(service.controller.state.fabric)
    return None if found.digest == unless else found
