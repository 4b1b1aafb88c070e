"""Arrays and objects to messages, and back.

A message is the length of an index, the index, and the arrays' bytes. The index lists their types
and shapes, as the header of a `.npy` file does. Each array starts at a multiple of 16 bytes.
"""

import ast
import math
import pickle
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import ArrayLike, NDArray

from treadle_core.errors import TreadleError

Array = NDArray[Any]

_INDEX_BYTES = struct.Struct("!I")
_ALIGNMENT_BYTES = 16
_USER_DEFINED = 2  # of `dtype.isbuiltin`: a type of ml_dtypes, say, which only its name describes

_Index = tuple[tuple[np.dtype[Any], tuple[int, ...]], ...]


def as_array(given: ArrayLike) -> Array:
    """Return an array in this machine's byte order, which may share its memory with `given`."""
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise TreadleError(f"this is no array: {error}") from None
    if array.dtype.hasobject:
        raise TreadleError(
            f"a {type(given).__name__} that is not all numbers is no array to send: use "
            "broadcast_object or another of the collectives for objects"
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def pack(*arrays: Array) -> bytearray:
    """Return a message that holds a copy of the arrays."""
    message = bytearray(_write_index(tuple((each.dtype, each.shape) for each in arrays)))
    for each in arrays:
        message += bytes(-len(message) % _ALIGNMENT_BYTES)
        message += np.ascontiguousarray(each).reshape(-1).view(np.uint8).data
    return message


def unpack(message: bytearray) -> list[Array]:
    """Return a message's arrays, which share its memory."""
    at = _INDEX_BYTES.size + _INDEX_BYTES.unpack_from(message)[0]
    arrays = []
    for dtype, shape in _read_index(bytes(message[_INDEX_BYTES.size : at])):
        at += -at % _ALIGNMENT_BYTES
        arrays.append(np.frombuffer(message, dtype, math.prod(shape), at).reshape(shape))
        at += arrays[-1].nbytes
    return arrays


def unpack_one(message: bytearray) -> Array:
    """Return the only array of a message."""
    (array,) = unpack(message)
    return array


def bundle(messages: Sequence[bytearray]) -> bytearray:
    """Return one message that holds several."""
    return pack(*(np.frombuffer(each, np.uint8) for each in messages))


def unbundle(whole: bytearray) -> list[bytearray]:
    """Return a copy of each message in a bundle."""
    return [bytearray(each.data) for each in unpack(whole)]


def pack_object(value: object) -> bytearray:
    """Return a message that holds a Python object."""
    try:
        return bytearray(pickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TreadleError(f"cannot send this {type(value).__name__}: {error}") from None


@lru_cache
def _write_index(index: _Index) -> bytes:
    described = [
        (dtype.name if dtype.isbuiltin == _USER_DEFINED else dtype_to_descr(dtype), shape)
        for dtype, shape in index
    ]
    text = repr(described).encode()
    return _INDEX_BYTES.pack(len(text)) + text


@lru_cache
def _read_index(text: bytes) -> _Index:
    return tuple((descr_to_dtype(descr), shape) for descr, shape in ast.literal_eval(text.decode()))
