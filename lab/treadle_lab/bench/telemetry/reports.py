"""The collector's speed, on reports that the compiled P4 has made."""

import random
import socket
import time
from collections.abc import Sequence

from pydantic import TypeAdapter

from treadle_controller.collector.context import Context
from treadle_controller.collector.monitor import Monitor
from treadle_controller.collector.reports import is_report
from treadle_controller.collector.views import Picture
from treadle_controller.fabric import FabricSpec, build_fabric
from treadle_controller.state import Listener, Watch
from treadle_core.errors import TreadleError
from treadle_core.wire.base import ETHERNET, IPV4, UDP
from treadle_lab.bench import Result, at_least
from treadle_lab.bench.telemetry.udp import datagram
from treadle_lab.sim import Network
from treadle_lab.sim.settings import SwitchSettings

TARGET_PER_S = 200_000

_SHAPE = {"kind": "fat-tree", "pods": 4, "leaves": 2, "hosts_per_leaf": 8}
_IN_FLIGHT = 100  # datagrams, which any socket buffer holds


def run(flows: int = 10_000, reports: int = 2_000_000) -> Result:
    """Replay recorded reports over UDP, and count the processor time of all that reads them.

    A period ends, and its picture is written as JSON, after each second's worth at the target rate.
    """
    context, payloads = record(flows)
    monitor, as_json = Monitor(context), TypeAdapter(Picture).dump_json
    reading_ns = judging_ns = sent = periods = 0
    with socket.socket(type=socket.SOCK_DGRAM) as sink, socket.socket(type=sink.type) as source:
        sink.bind(("127.0.0.1", 0))
        sink.setblocking(False)
        source.connect(sink.getsockname())
        while sent < reports:
            for start in range(0, len(payloads), _IN_FLIGHT):
                sent += sum(
                    bool(source.send(each)) for each in payloads[start : start + _IN_FLIGHT]
                )
                started_ns = time.thread_time_ns()
                while monitor.collector.receive(sink):
                    pass
                reading_ns += time.thread_time_ns() - started_ns
                if sent > periods * TARGET_PER_S:
                    periods, started_ns = periods + 1, time.thread_time_ns()
                    monitor.end_period(time.monotonic_ns(), time.time())
                    as_json(monitor.picture())
                    judging_ns += time.thread_time_ns() - started_ns
    picture = monitor.picture()
    counts = picture.reports
    if counts.received != sent or counts.malformed:
        raise TreadleError(f"of {sent:,} reports, the collector read {counts.received:,}")
    row = {
        "reports": sent,
        "flow": counts.flow,
        "queue": counts.queue,
        "drop": counts.drop,
        "mean bytes": _mean_size(payloads),
        "flows kept": picture.flow_count,
        "ns a report": reading_ns / sent,
        "ms a period": judging_ns / periods / 1e6,
    }
    per_s = sent / (reading_ns + judging_ns) * 1e9
    target = at_least("reports read on one core", per_s, TARGET_PER_S, "a second")
    return Result([target], {"The collector": [row]})


def record(flows: int) -> tuple[Context, list[bytes]]:
    """Return the reports' UDP payloads for this many watched flows, a third of them an incast."""
    fabric = build_fabric(FabricSpec.model_validate({"generate": _SHAPE}))
    network = Network(
        fabric,
        settings=SwitchSettings(pfc=False, buffer=2_000_000),
        watches=(Watch(),),
        listener=Listener(period_ns=100_000),
    )
    frames: list[bytes] = []
    network.control.packet_listeners.append(lambda _, __, frame: frames.append(frame))
    draw, hosts = random.Random(1), list(fabric.endpoints)
    for number in range(flows):
        source, destination = draw.sample(hosts[1:], 2)
        frame = datagram(
            fabric, source, destination if number % 3 else hosts[0], 2000 + number, 1500
        )
        network.send(source, frame)
        network.send(source, frame)
    network.clock.run_for(2_000_000)
    payloads = [
        frame[ETHERNET.size + IPV4.size + UDP.size :] for frame in frames if is_report(frame)
    ]
    network.control.controller.set_listener(None)  # so that flows are kept for the usual time
    return Context.of(network.control.controller), payloads


def _mean_size(payloads: Sequence[bytes]) -> float:
    return sum(map(len, payloads)) / len(payloads)
