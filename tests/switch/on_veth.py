"""The live switch on real interfaces. test_isolated.py runs these in a namespace of their own."""

import ctypes
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import finsy
import pytest

from tests.support.waiting import eventually
from tests.switch.client import Client
from tests.switch.platform_frames import EVENT_PORT, PLATFORM, REQUEST, WATCHER_PORT, frame
from tests.switch.support import DELETE, INSERT, entry, program, request
from treadle_core.errors import TreadleError
from treadle_core.p4runtime import gnmi, gnmi_grpc
from treadle_switch import Event, LiveSwitch, Options, runtime_library

PORTS = {port: f"near{port}" for port in (1, 2, WATCHER_PORT)}
ALL_PROTOCOLS = 3
P = program("entities")


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@pytest.fixture(scope="module", autouse=True)
def cables():
    assert not any(name.startswith("e") for _, name in socket.if_nameindex()), "not a namespace"
    no_ipv6 = Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")
    if no_ipv6.exists():
        no_ipv6.write_text("1")
    for port in PORTS:
        ip(f"link add name near{port} mtu 9202 type veth peer name far{port} mtu 9202")
        ip(f"link set near{port} up")
        ip(f"link set far{port} up")


@pytest.fixture
def far():
    ends = {port: socket.socket(socket.AF_PACKET, socket.SOCK_RAW) for port in PORTS}
    for port, end in ends.items():
        end.bind((f"far{port}", ALL_PROTOCOLS))
        end.settimeout(30)
    yield ends
    for end in ends.values():
        end.close()


@contextmanager
def running(loaded=PLATFORM, **options):
    with LiveSwitch(PORTS, Options(**options), address=f"unix-abstract:{os.getpid()}") as switch:
        switch.load(loaded.json, loaded.p4info)
        eventually(lambda: all(map(switch.is_up, PORTS)))
        yield switch


@pytest.mark.parametrize("size", [60, 1514, 2100, 9216])
def test_a_frame_of_any_size_passes_once(far, size):
    with running() as switch:
        sent = frame(size=size)[:-4] + b"tail"
        far[2].send(sent)
        assert far[1].recv(10_000)[REQUEST.size :] == sent[REQUEST.size :]
        far[2].send(frame(port=2))
        far[2].recv(10_000)
        assert [switch.port_counts(port)[0].packets for port in (1, 2)] == [0, 2]


def test_a_jumbo_frame_passes_a_port_whose_mtu_has_grown_since_the_start(far):
    ip("link set near2 mtu 1500")
    try:
        with running():
            ip("link set near2 mtu 9202")
            far[2].send(sent := frame(size=9216))
            assert far[1].recv(10_000)[REQUEST.size :] == sent[REQUEST.size :]
    finally:
        ip("link set near2 mtu 9202")


def test_the_parser_sees_a_vlan_tag_that_linux_took_off(far):
    with running():
        far[2].send(bytes(12) + b"\x81\x00" + frame(port=1, operand=0x08000000)[14:])
        assert REQUEST.unpack(bytes(4) + far[1].recv(200))["length"] == 100


def test_a_shaped_port_queues_and_keeps_to_its_rate(far):
    with running(port_rates_bps={1: 80_000}, nanoseconds=True):
        for _ in range(10):
            far[2].send(frame())
        seen = [REQUEST.unpack(far[1].recv(200)) for _ in range(10)]
    assert seen[-1]["egress_time"] - seen[0]["egress_time"] >= 9 * 10**7
    assert max(each["enq_qdepth"] for each in seen) > 0


def test_a_link_that_goes_down_is_reported_and_works_again(far):
    kinds = frozenset({Event.PORT_DOWN, Event.PORT_UP})
    with running(event_port=EVENT_PORT, events=kinds) as switch, Client(switch.address) as client:
        names = ("interfaces", "interface", "state", "oper-status")
        path = gnmi.Path(elem=[gnmi.PathElem(name=name) for name in names])
        path.elem[1].key["name"] = "near1"
        wanted = gnmi.SubscribeRequest(
            subscribe={"subscription": [{"path": path}], "encoding": "PROTO"}
        )
        stub = gnmi_grpc.gNMIStub(client.channel)
        replies = stub.Subscribe(iter([wanted]), 60, wait_for_ready=True)
        states = (u.val.string_val for reply in replies for u in reply.update.update)
        assert next(states) == "UP"

        def event():
            return struct.unpack_from("!BxH", far[WATCHER_PORT].recv(200), 14)

        ip("link set near1 down")
        assert (next(states), event()) == ("DOWN", (Event.PORT_DOWN, 1))
        (notification,) = stub.Get(gnmi.GetRequest(path=[path])).notification
        assert notification.update[0].val.json_val == b'"DOWN"'
        far[2].send(frame(port=1))
        eventually(lambda: switch.drops() == {"send_failed": 1})
        ip("link set near1 up")
        assert (next(states), event()) == ("UP", (Event.PORT_UP, 1))
        far[1].send(frame(port=1, operand=5))
        assert REQUEST.unpack(far[1].recv(200))["operand"] == 5


def send_at_once(switch, end, data, count):
    """Hold the switch still meanwhile, so that it finds them all waiting."""
    lib = ctypes.CDLL(str(runtime_library()))  # Python's own interface has no bare lock
    held = ctypes.c_void_p(int(switch.datapath.ffi.cast("uintptr_t", switch.datapath.switch)))
    lib.tsw_lock(held)
    for _ in range(count):
        end.send(data)
    lib.tsw_unlock(held)


@pytest.mark.skipif(not shutil.which("nft"), reason="needs nft")
def test_a_frame_that_a_lossy_link_refuses_within_a_burst_is_not_sent_again(far):
    hook = 'type filter hook egress device "near1" priority 0; numgen inc mod 4 == 1 drop;'
    subprocess.run(["nft", f"table netdev lossy {{ chain out {{ {hook} }}; }}"], check=True)
    try:
        with running() as switch:
            send_at_once(switch, far[2], frame(port=1), 40)
            eventually(lambda: switch.drops() == {"send_failed": 10})
    finally:
        subprocess.run(["nft", "delete table netdev lossy"], check=True)


def test_frames_that_find_no_room_are_counted_in_an_event(far):
    with running(event_port=EVENT_PORT, events=frozenset({Event.RECEIVE_DROP})) as switch:
        send_at_once(switch, far[2], frame(port=2), 600)  # the ring holds 512
        eventually(lambda: switch.port_counts(2)[0].packets == 512)
        far[2].send(frame(port=2))
        event = struct.unpack_from("!BxHI", far[WATCHER_PORT].recv(200), 14)
        assert (event, switch.drops()) == ((Event.RECEIVE_DROP, 2, 88), {"receive_overflow": 88})


def test_the_generator_ticks_in_real_time(far):
    with running(event_port=EVENT_PORT, events=frozenset({Event.TICK}), tick_ns=10**6):
        ticks = [struct.unpack_from("!BxxxI", far[WATCHER_PORT].recv(200), 14) for _ in range(3)]
    assert ticks == [(Event.TICK, sequence) for sequence in range(3)]


def test_idle_switches_keep_ticking_as_the_thread_that_serves_them_all_changes(far):
    ticks = Options(event_port=EVENT_PORT, events=frozenset({Event.TICK}), tick_ns=10**7)
    ip("link add name spare-near type veth peer name spare-far")
    ip("link set spare-near up")
    ip("link set spare-far up")

    def keeps_ticking(switch):
        before = switch.port_counts(WATCHER_PORT)[1].packets
        eventually(lambda: switch.port_counts(WATCHER_PORT)[1].packets > before + 30)

    with ExitStack() as stack:
        stack.callback(ip, "link delete spare-near")
        switches = []
        for number in range(4):
            address = f"unix-abstract:{os.getpid()}-{number}"
            switch = LiveSwitch({WATCHER_PORT: "spare-near"}, ticks, address=address)
            switches.append(stack.enter_context(switch))
            switch.load(PLATFORM.json, PLATFORM.p4info)
        while switches:
            for switch in switches:
                keeps_ticking(switch)
            switches.pop(0).stop()


def test_a_steady_route_is_never_missed_while_its_table_grows_and_shrinks(far):
    others = [entry("prefix_table", 2, tag=0, b=(n << 8, 24)) for n in range(1, 1500)]
    changes = P.updates(INSERT, *others) + P.updates(DELETE, *others)
    with running(P) as switch, ThreadPoolExecutor(1) as pool:
        P.write(switch, INSERT, entry("prefix_table", 1, tag=0, b=(0, 24)))
        writing, answers = pool.submit(switch.write, changes * 3), set()
        while not (answers and writing.done()):
            far[2].send(request("prefix"))
            answers.add(far[1].recv(200)[26])
        writing.result()
    assert answers == {1}


def test_a_missing_interface_is_named():
    with pytest.raises(TreadleError, match="no interface 'absent' for port 4"):
        LiveSwitch({1: "near1", 4: "absent"}, address="unix-abstract:unused").start()


def test_the_command_takes_bmv2_s_flags(far, tmp_path):
    address = f"unix-abstract:command{os.getpid()}"
    flags = f"-i 1@near1 -i 2@near2 --device-id 0 --no-p4 --pcap {tmp_path} --log-console"
    flags += f" --thrift-port 9090 -- --grpc-server-addr {address} --cpu-port 510"
    flags += " --drop-port 511 --priority-queues 2"
    command = [sys.executable, "-m", "treadle_switch.main", *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with Client(address) as client:
                client.arbitrate(1)
                client.load(P.json, P.p4info)
                client.write(P.updates(INSERT, finsy.P4DigestEntry("sighting_t")))
                far[2].send(request("digest", a=5))
                assert client.receive().digest.data[0].struct.members[0].bitstring == b"\5"
                far[2].send(request("punt"))
                assert client.receive().packet.payload == request("punt")
        finally:
            process.send_signal(signal.SIGTERM)
        log = process.stdout.read()
    assert process.returncode == 0
    assert "parser state request" in log
    assert (tmp_path / "near1_out.pcap").read_bytes()[40:] == request("digest", a=5)
    assert (tmp_path / "near2_in.pcap").stat().st_size == 24 + 2 * (16 + 60)
