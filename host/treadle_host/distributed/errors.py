"""Treadle's errors as a PyTorch program sees them.

Each is also a `DistBackendError`, and so a RuntimeError, which is what such programs catch.
"""

from torch.distributed import DistBackendError

import treadle_host


class BackendError(treadle_host.TreadleError, DistBackendError):  # type: ignore[misc]
    """A process group could not do what it was asked."""


class RankLostError(treadle_host.RankLostError, BackendError):
    """A rank has died or left."""


class MismatchError(treadle_host.MismatchError, BackendError):
    """The ranks made different calls, or a tensor does not fit what was sent."""


class OutOfStepError(treadle_host.OutOfStepError, MismatchError):
    """The ranks wait for each other in calls that can never pair up."""


class CollectiveTimeoutError(treadle_host.CollectiveTimeoutError, BackendError):
    """A rank is late, stopped or cut off."""


def for_pytorch(error: treadle_host.TreadleError) -> BackendError:
    """Return the error of this module that stands for `error`, with the same attributes."""
    if isinstance(error, BackendError):
        return error
    translated: BackendError
    if isinstance(error, treadle_host.RankLostError):
        translated = RankLostError(str(error))
    elif isinstance(error, treadle_host.OutOfStepError):
        translated = OutOfStepError(str(error))
    elif isinstance(error, treadle_host.MismatchError):
        translated = MismatchError(str(error))
    elif isinstance(error, TimeoutError):
        translated = CollectiveTimeoutError(f"{error}; the timeout is that of the process group")
    else:
        translated = BackendError(str(error))
    translated.__dict__.update(vars(error))
    return translated
