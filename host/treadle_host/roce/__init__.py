"""A software NIC that makes test traffic: RoCEv2 (RDMA over Converged Ethernet), or sprayed.

It runs on a network interface or in virtual time.
"""

from treadle_host.roce.algorithms import ALGORITHMS, Algorithm
from treadle_host.roce.nic import Completion, Nic, Outcome, roce_library
from treadle_host.roce.settings import NicSettings

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "Completion",
    "Nic",
    "NicSettings",
    "Outcome",
    "roce_library",
]
