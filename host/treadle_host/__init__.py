"""What a server runs: sparse multicast, all-reduce and RoCE."""

from treadle_core.errors import TreadleError
from treadle_host.aggregation import Compression
from treadle_host.job import Job, join

__all__ = ["Compression", "Job", "TreadleError", "join"]
