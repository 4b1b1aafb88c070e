"""Where the controller keeps what it must not forget: SQLite, or etcd for several replicas."""

from collections.abc import Mapping
from typing import Protocol

from treadle_core.errors import TreadleError


class StoreError(TreadleError):
    """The state could not be read or saved."""


class Store(Protocol):
    """Texts by key, which only the leader may change."""

    term: int
    """Higher than any earlier leader's. It is the P4Runtime election id."""

    def lead(self) -> None:
        """Become the leader, waiting for the present one to stop if this store has replicas."""

    def check(self) -> None:
        """Raise StoreError if another controller leads now."""

    def load(self) -> dict[str, str]:
        """Return everything."""

    def commit(self, changes: Mapping[str, str | None]) -> None:
        """Save changes durably; None removes a key. Even with none, a deposed leader fails."""

    def close(self) -> None:
        """Give up the lead."""
