"""The `spraying:` section of a fabric file. docs/spraying.md explains each setting."""

from typing import Annotated

from pydantic import Field

from treadle_core.documents import Section
from treadle_core.units import SizeBytes


class SprayingSettings(Section):
    """A fabric for NICs that spray: no PFC, short queues, and trimming in place of drops."""

    trimming: bool | None = None
    """By default it is on, wherever the switches can trim."""
    queue_limit: Annotated[SizeBytes, Field(ge=10_000, le=10**9)] | None = None
    """By default, one bandwidth-delay product, or five with no trimming."""
    last_hop_marks: bool = True
    """Whether a port that leads to a host marks packets too."""
