"""What a server runs: sparse multicast, all-reduce and RoCE."""

from treadle_core.errors import TreadleError
from treadle_host.job import Job, join

__all__ = ["Job", "TreadleError", "join"]
