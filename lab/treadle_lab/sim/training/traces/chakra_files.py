"""Finds and decodes the files of a Chakra trace, one for each rank."""

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from google.protobuf.proto import parse_length_prefixed

from treadle_core.chakra import GlobalMetadata, Node
from treadle_core.documents import MAX_FILE_BYTES, read_bytes
from treadle_core.errors import TreadleError
from treadle_core.units import format_names
from treadle_lab.sim.training.graph.tasks import MAX_TASKS

_NAME = re.compile(r"(.*)\.(\d+)\.et(?:\.gz)?", re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"
_GROUPS_NODE = "process_group:init"
# PyTorch lists its groups as JSON, which converters quote in several ways, and may cut short.
_GROUP_RANKS = re.compile(r"""\branks\\*["']\s*:\s*\[([\d,\s]*)""")
_GROUP_SIZE = re.compile(r"""\bgroup_size\\*["']\s*:\s*(\d{1,18})""")


class Step(NamedTuple):
    """A node, with its attributes by name."""

    id: int
    name: str
    type: int
    data_dependencies: Sequence[int]
    control_dependencies: Sequence[int]
    duration_ns: int
    attributes: dict[str, Any]
    last_rank: int
    """The highest rank that it shows the job to have."""


def files_of(path: Path) -> list[Path]:
    """Return each rank's file, if any, given their prefix, their folder or one of them."""
    named = _NAME.fullmatch(path.name)
    folder, prefix = (
        (path, None) if path.is_dir() else (path.parent, named[1] if named else path.name)
    )
    traces: dict[str, dict[int, Path]] = {}
    for file in sorted(folder.glob("*")):
        if (found := _NAME.fullmatch(file.name)) and prefix in (None, found[1]):
            traces.setdefault(found[1], {}).setdefault(int(found[2]), file)
    traces = {name: files for name, files in traces.items() if not name.startswith("._")}
    if len(traces) > 1:
        raise TreadleError(f"{folder} has several traces, such as {min(traces)}: name one of them")
    for name, files in traces.items():
        if max(files) >= len(files):
            raise _lacking(folder / name, files, max(files), f"there is {files[max(files)].name}")
        return [files[rank] for rank in range(len(files))]
    return []


def read_steps(files: list[Path]) -> list[list[Step]]:
    """Return each rank's nodes, in the order of their ids. Refuse a trace that lacks ranks."""
    ranks, left = [], MAX_TASKS
    for file in files:
        ranks.append(_steps(file, left))
        left -= len(ranks[-1])
    shown = ((file, step) for file, steps in zip(files, ranks, strict=True) for step in steps)
    file, step = max(shown, key=lambda each: each[1].last_rank)
    if step.last_rank >= len(files):
        prefix = file.with_name(_NAME.sub(r"\1", file.name))
        evidence = f"node {step.id} of {file.name} shows a rank {step.last_rank}"
        raise _lacking(prefix, range(len(files)), step.last_rank, evidence)
    return ranks


def _lacking(prefix: Path, present: Iterable[int], last_rank: int, evidence: str) -> TreadleError:
    edges = pairwise([-1, *sorted(present), last_rank + 1])
    gaps = [(before + 1, after - 1) for before, after in edges if after - before > 1]
    spans = [f"{first} to {last}" if last > first else str(first) for first, last in gaps]
    noun = "rank" if gaps[0][0] == gaps[-1][1] else "ranks"
    return TreadleError(
        f"{prefix}.{gaps[0][0]}.et is missing: {evidence}, but the trace has no file for {noun} "
        f"{format_names(spans)}"
    )


def _last_rank(node: Node, attributes: dict[str, Any]) -> int:
    named = [attributes.get("comm_src"), attributes.get("comm_dst")]
    if _GROUPS_NODE in node.name:
        listed = " ".join(_GROUP_RANKS.findall(node.inputs.values))
        named += map(int, re.findall(r"\d{1,18}", listed))
        named += (int(size) - 1 for size in _GROUP_SIZE.findall(node.inputs.values))
    return max((rank for rank in named if isinstance(rank, int)), default=0)


def _steps(file: Path, most: int) -> list[Step]:
    steps, raw = list[Step](), read_bytes(file)
    try:
        if raw.startswith(_GZIP_MAGIC):
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise TreadleError(f"{file} unpacks to more than {MAX_FILE_BYTES >> 20} MiB, the limit")
        stream = io.BytesIO(raw)
        parse_length_prefixed(GlobalMetadata, stream)
        while (node := parse_length_prefixed(Node, stream)) is not None:
            if len(steps) == most:
                raise TreadleError(
                    f"with {file}, the trace has over {MAX_TASKS:,} nodes, the limit"
                )
            values = {
                a.name: getattr(a, kind) for a in node.attr if (kind := a.WhichOneof("value"))
            }
            data, control = [*node.data_deps], [*node.ctrl_deps]
            details = 1000 * node.duration_micros, values, _last_rank(node, values)
            steps.append(Step(node.id, node.name, node.type, data, control, *details))
    except (DecodeError, ValueError, OverflowError, EOFError, OSError, zlib.error):
        raise TreadleError(
            f"{file} is cut short after {len(steps):,} nodes, or is no Chakra trace in protobuf"
        ) from None
    if not steps:
        raise TreadleError(f"{file} has no nodes")
    if len({step.id for step in steps}) < len(steps):
        raise TreadleError(f"{file} has two nodes with one id")
    return sorted(steps, key=lambda step: step.id)
