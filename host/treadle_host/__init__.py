"""The library that a server runs: collectives, sparse multicast, and a RoCE NIC."""

from treadle_core.errors import TreadleError
from treadle_host.aggregation import Compression, MismatchError
from treadle_host.aggregation.errors import CollectiveTimeoutError, OutOfStepError
from treadle_host.codecs import LowRank, TimeBudget
from treadle_host.collectives import Work
from treadle_host.departures import RankLostError
from treadle_host.job import Job, join
from treadle_host.multicast import DeliveryError, MulticastSettings

__all__ = [
    "CollectiveTimeoutError",
    "Compression",
    "DeliveryError",
    "Job",
    "LowRank",
    "MismatchError",
    "MulticastSettings",
    "OutOfStepError",
    "RankLostError",
    "TimeBudget",
    "TreadleError",
    "Work",
    "join",
]
