"""A file or a folder as a stream of messages, and back again.

    FOLDER path | FILE path, size, mode, time | BYTES ... | DIGEST sha256 | ... | END

Everything arrives in a private folder, where the stream can make only files and folders. It moves
to its place by rename, after the last digest has matched.
"""

import fcntl
import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from treadle_core.errors import TreadleError

CHUNK_BYTES = 256 << 10

FOLDER, FILE, BYTES, DIGEST, END = b"D", b"F", b"B", b"S", b"E"
_STAGING_PREFIX = ".treadle-incoming-"


class Item(NamedTuple):
    """A file or a folder to send. `parts` is its path at the receiver."""

    path: Path
    parts: tuple[str, ...]
    status: os.stat_result

    @property
    def size(self) -> int:
        """Its bytes of content."""
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else 0


def survey(path: Path) -> list[Item]:
    """Return `path` and all that is under it, parents first. A link stands for its target."""
    if not (name := Path(os.path.abspath(path)).name):  # noqa: PTH100 - a link keeps its own name
        raise TreadleError(f"{path} has no name to arrive under: push a folder inside it")
    try:
        return list(_walk(path, (name,), frozenset()))
    except OSError as error:
        raise TreadleError(f"cannot read {error.filename}: {error.strerror}") from None


def _walk(path: Path, parts: tuple[str, ...], above: frozenset[tuple[int, int]]) -> Iterator[Item]:
    status = path.stat()
    identity = status.st_dev, status.st_ino
    if identity in above:
        raise TreadleError(f"{path} is a link to a folder that contains it")
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise TreadleError(f"{path} is neither a file nor a folder")
    yield Item(path, parts, status)
    if stat.S_ISDIR(status.st_mode):
        for child in sorted(path.iterdir()):
            yield from _walk(child, (*parts, child.name), above | {identity})


def pack(items: Iterable[Item]) -> Iterator[bytes]:
    """Yield the messages for `items`, reading each only when it is asked for."""
    for item in items:
        if stat.S_ISDIR(item.status.st_mode):
            yield FOLDER + json.dumps(item.parts).encode()
            continue
        try:
            yield from _pack_file(item)
        except OSError as error:
            raise TreadleError(f"cannot read {item.path}: {error.strerror}") from None
    yield END


def _pack_file(item: Item) -> Iterator[bytes]:
    with item.path.open("rb") as file:
        before = os.fstat(file.fileno())
        facts = item.parts, before.st_size, before.st_mode, before.st_mtime_ns
        yield FILE + json.dumps(facts).encode()
        digest, left = hashlib.sha256(), before.st_size
        while chunk := file.read(min(left, CHUNK_BYTES)):
            digest.update(chunk)
            left -= len(chunk)
            yield BYTES + chunk
        if left or file.read(1) or os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns:
            raise TreadleError(f"{item.path} changed while it was being sent")
        yield DIGEST + digest.digest()


@dataclass
class _OpenFile:
    name: str
    file: BinaryIO
    left: int
    mtime_ns: int
    digest: "hashlib._Hash"


class Unpacker:
    """Writes one stream into `folder`. Leaving its `with` block removes whatever is unfinished."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = ""
        """Of the file or folder that the stream holds."""
        self.files = self.size = 0
        self.sha256 = ""
        """Of the last file."""
        self._open: _OpenFile | None = None
        try:
            self._staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=folder))
            self._lock = os.open(self._staging, os.O_RDONLY)
        except OSError as error:
            raise TreadleError(f"cannot write in {folder}: {error.strerror}") from None
        with suppress(OSError):  # a file system without locks refuses `sweep` as well
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._open:
            with suppress(OSError):
                self._open.file.close()
        shutil.rmtree(self._staging, ignore_errors=True)
        os.close(self._lock)

    def take(self, message: bytes) -> bool:
        """Take the next message. Return True once everything is in its place."""
        kind, body = message[:1], memoryview(message)[1:]
        try:
            if self._open and kind == BYTES:
                self._write(self._open, body)
            elif self._open and kind == DIGEST:
                self._finish_file(self._open, bytes(body))
            elif not self._open and kind == FOLDER:
                self._place(json.loads(bytes(body))).mkdir()
            elif not self._open and kind == FILE:
                self._start_file(*json.loads(bytes(body)))
            elif not self._open and kind == END and self.name:
                self._commit()
            else:
                raise ValueError(f"a message of kind {kind!r} is out of place")
        except OSError as error:
            where = self.folder / (self._open.name if self._open else self.name)
            raise TreadleError(f"cannot write {where}: {error.strerror}") from None
        except (ValueError, TypeError, OverflowError) as error:
            raise TreadleError(f"the sender's stream is malformed: {error}") from None
        return kind == END

    def _place(self, parts: object) -> Path:
        if not isinstance(parts, list) or not parts or not all(map(_is_plain_name, parts)):
            raise TreadleError(f"refused the path {parts!r}: it would leave {self.folder}")
        if parts[0].startswith(_STAGING_PREFIX) or parts[0] != (self.name or parts[0]):
            raise TreadleError(f"refused the path {parts!r}: it is not this push's to write")
        self.name = parts[0]
        return self._staging.joinpath(*parts)

    def _start_file(self, parts: list[str], size: int, mode: int, mtime_ns: int) -> None:
        file = self._place(parts).open("xb")
        self._open = _OpenFile("/".join(parts), file, size, mtime_ns, hashlib.sha256())
        # The umask has had its say on writing, and no set-id bit crosses the network.
        allowed = os.fstat(file.fileno()).st_mode & 0o666
        os.fchmod(file.fileno(), mode & (allowed | (allowed & 0o444) >> 2))
        if size:
            os.posix_fallocate(file.fileno(), 0, size)  # a full disk shows at once

    def _write(self, open_file: _OpenFile, chunk: memoryview) -> None:
        if len(chunk) > open_file.left:
            raise ValueError(f"{open_file.name} is longer than it was said to be")
        open_file.file.write(chunk)
        open_file.digest.update(chunk)
        open_file.left -= len(chunk)
        self.size += len(chunk)

    def _finish_file(self, open_file: _OpenFile, digest: bytes) -> None:
        if open_file.left or open_file.digest.digest() != digest:
            raise TreadleError(f"the SHA-256 of {open_file.name} does not match the sender's")
        with open_file.file as file:
            file.flush()
            os.utime(file.fileno(), ns=(open_file.mtime_ns, open_file.mtime_ns))
            os.fsync(file.fileno())
        self._open, self.sha256 = None, digest.hex()
        self.files += 1

    def _commit(self) -> None:
        moves = list(_moves(self._staging / self.name, self.folder / self.name))
        for source, target in moves:
            source.replace(target)
        for parent in {target.parent for _, target in moves}:
            descriptor = os.open(parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def sweep(folder: Path) -> None:
    """Remove what killed receivers have left in `folder`. A live one holds a lock on its own."""
    for staging in folder.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError), ExitStack() as cleanup:
            descriptor = os.open(staging, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            cleanup.callback(os.close, descriptor)
            if any(staging.iterdir()):  # an empty one may be about to be locked
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(staging)


def _is_plain_name(part: object) -> bool:
    return isinstance(part, str) and part not in ("", ".", "..") and not {"/", "\0"} & set(part)


def _moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the renames that merge `source` into `target`. None of them goes through a link."""
    is_folder = target.is_dir() and not target.is_symlink()
    if is_folder and source.is_dir():
        for child in source.iterdir():
            yield from _moves(child, target / child.name)
    elif is_folder:
        raise TreadleError(f"cannot put a file in the place of the folder {target}")
    elif source.is_dir() and os.path.lexists(target):
        raise TreadleError(f"cannot put a folder in the place of {target}, a file or a link")
    else:
        yield source, target
