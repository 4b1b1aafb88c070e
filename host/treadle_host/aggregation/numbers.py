"""The element types, the ways to send less, and what each costs in precision."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from treadle_core.errors import TreadleError

ELEMENT_TYPES = tuple(map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16, np.int32)))
"""In the order of the engine's `enum element_type`."""

MAX_PACKED_WORLD_SIZE = 127
"""Up to here, 16 bits leave each rank the 8 bits of magnitude that bfloat16 has."""


@dataclass(eq=False)
class Compression:
    """How to send less of one tensor. Pass the same object each time that tensor is reduced.

    Whatever a call leaves out stays in `residual`, and is added to the next call's input.
    """

    pack16: bool = False
    """Put two 16-bit values in each 32-bit lane."""
    prune: float = 0.0
    """Skip the weakest blocks, for as long as they hold at most this share of the squared norm."""
    residual: NDArray[np.float32] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if not 0 <= self.prune < 1:
            raise TreadleError(f"prune is a share, from 0 to less than 1, not {self.prune!r}")

    def check_world_size(self, world_size: int) -> None:
        """Raise an error if this would be too coarse for so many ranks."""
        if self.pack16 and world_size > MAX_PACKED_WORLD_SIZE:
            raise TreadleError(
                f"pack16 is precise enough for up to {MAX_PACKED_WORLD_SIZE} ranks, "
                f"but this job has {world_size}"
            )


def error_bound(
    exact: ArrayLike,
    peak: ArrayLike,
    world_size: int,
    dtype: DTypeLike = np.float32,
    *,
    mean: bool = False,
    pack16: bool = False,
) -> NDArray[np.float64]:
    """Return how far each element of a float result can be from `exact`.

    `peak` is the largest magnitude, on any rank, in the element's block. That of the whole tensor
    will do, and gives a looser bound.
    """
    magnitude_bits = ((2 ** (15 if pack16 else 31) - 1) // world_size).bit_length() - 1
    scaling = np.asarray(peak, np.float64) * 2.0**-magnitude_bits * (1 if mean else world_size)
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    largest = np.abs(np.asarray(exact, np.float64)) + scaling
    rounding = np.maximum(largest * float(limits.eps), float(limits.smallest_subnormal))
    return np.asarray(scaling + rounding, np.float64)
