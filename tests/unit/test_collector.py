from scapy.layers.inet import UDP

from tests.ptf.packets import FABRIC, packet
from tests.ptf.test_telemetry import with_int
from treadle_controller.collector import Collector
from treadle_controller.plan import plan
from treadle_controller.reconcile import reconcile, to_protobuf
from treadle_controller.schema import Schema
from treadle_controller.state import State
from treadle_core.profiles import EMBEDDED
from treadle_core.program import treadle_program
from treadle_switch import Options, Switch


def test_packets_that_arrive_at_one_instant_each_keep_their_own_path():
    program, sink = (
        treadle_program(),
        Switch(Options(cpu_port=EMBEDDED.cpu_port, priority_queues=4)),
    )
    sink.load(program.json, program.p4info)
    entries = plan(State(FABRIC, EMBEDDED)).entries("leaf4")
    sink.write(to_protobuf(reconcile(Schema(program.p4info), [], entries)))
    host_port, sent = FABRIC.endpoint("h8").port, []
    sink.hold(host_port)  # so that every stack is reported before any last hop
    for node, (host, port) in enumerate([("h1", 7), ("h2", 7), ("h1", 8), ("h1", 7)]):
        inner = packet(host, "h8", UDP(sport=port, dport=9))
        sent += sink.process(3, bytes(with_int(inner, node.to_bytes(4) + bytes(4))))
    collector = Collector()
    for port, frame in sent + sink.release(host_port):
        if port == EMBEDDED.cpu_port:
            collector.take(frame[2:])
    assert [path.hops[0]["node"] for path in collector.paths] == [0, 1, 2, 3]
