"""Which ranks of a job share a NIC, and which a site.

The switches know NICs, and not ranks. So a NIC's lowest rank, its *leader*, runs its aggregation
and multicast engines on behalf of the others, its *followers*. Those engines reach only the NICs of
one site. A site's lowest rank, its *gateway*, exchanges their results with the other sites.
"""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from treadle_core.errors import TreadleError
from treadle_core.jobs import Membership


class Placement:
    """Where a job's ranks are, as one of them sees it."""

    def __init__(self, membership: Membership) -> None:
        self._job_name, self.rank = membership.job.name, membership.rank
        self.world_size = len(membership.job.members)
        self._all_leaders, self._groups = _group_by(membership.job.members)
        self.gateways, self._sites = _group_by(membership.job.sites or (0,) * self.world_size)
        self.site = self._sites[self.rank]
        """The ranks in this rank's site, itself included, lowest first."""
        self.gateway, self.spans_sites = self.site[0], len(self.gateways) > 1
        self.leaders = self._all_leaders
        """The leader of each NIC in this site, in the order of `Job.nics`."""
        if self.spans_sites:
            self.leaders = tuple(rank for rank in self.site if self.leader_of(rank) == rank)
        self.neighbours = self._groups[self.rank]
        """The ranks on this rank's NIC, itself included, lowest first."""
        self.leader, *self.followers = self.neighbours
        self.is_leader = self.rank == self.leader
        self.shares_nics = len(self._all_leaders) < self.world_size
        """Whether any NIC of the job has several ranks."""
        self.sums_in_stages = self.shares_nics or self.spans_sites
        """Whether the hosts add anything before or after the switches do."""

    @property
    def others(self) -> list[int]:
        """Every rank but this one."""
        return [rank for rank in range(self.world_size) if rank != self.rank]

    @property
    def other_leaders(self) -> list[int]:
        """The leaders of the other NICs in this site."""
        return [rank for rank in self.leaders if rank != self.leader]

    @property
    def other_gateways(self) -> list[int]:
        """The gateways of the other sites."""
        return [rank for rank in self.gateways if rank != self.gateway]

    def site_of(self, rank: int) -> tuple[int, ...]:
        """Return the ranks of a rank's site."""
        return self._sites[rank]

    def is_far(self, rank: int) -> bool:
        """Tell whether a rank is in another site."""
        return self._sites[rank][0] != self.gateway

    def in_site(self, by_nic: Sequence[int]) -> Sequence[int]:
        """Take a value for each of `Job.nics`, and return one for each of `leaders`."""
        if not self.spans_sites:
            return by_nic
        by_leader = dict(zip(self._all_leaders, by_nic, strict=True))
        return [by_leader[rank] for rank in self.leaders]

    def leader_of(self, rank: int) -> int:
        """Return the leader of a rank's NIC."""
        return self._groups[rank][0]

    def nic_of(self, rank: int) -> int:
        """Return the place of a rank's NIC in `leaders`."""
        return self.leaders.index(self.leader_of(rank))

    def ranks_on(self, nic: int) -> tuple[int, ...]:
        """Return the ranks of the NIC at that place in `leaders`."""
        return self._groups[self.leaders[nic]]

    def checked_rank(self, rank: int) -> int:
        """Return `rank` as an int, or raise an error if the job has no such rank."""
        if not (hasattr(rank, "__index__") and 0 <= rank < self.world_size):
            raise TreadleError(
                f"job {self._job_name} has no rank {rank!r}: its ranks are 0 to "
                f"{self.world_size - 1}"
            )
        return operator.index(rank)

    def local_rank_of(self, rank: int) -> int:
        """Return a rank's place among those of its NIC."""
        return self._groups[rank].index(rank)


@lru_cache(maxsize=8)  # the thousands of ranks of a simulated job share one answer
def _group_by(
    keys: tuple[int, ...],
) -> tuple[tuple[int, ...], Mapping[int, tuple[int, ...]]]:
    """Take each rank's key. Return each group's lowest rank and, by rank, its whole group."""
    ranks: dict[int, list[int]] = defaultdict(list)
    for rank, key in enumerate(keys):
        ranks[key].append(rank)
    groups = {key: tuple(group) for key, group in ranks.items()}
    lowest = tuple(group[0] for group in groups.values())
    return lowest, {rank: groups[key] for rank, key in enumerate(keys)}
