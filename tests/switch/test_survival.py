"""Bad packets and bad programs are counted or refused, and the switch goes on."""

import json
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import check_output

import finsy
import pytest
from google.protobuf.message import DecodeError

from tests.switch.damage import damaged, mutants
from tests.switch.platform_frames import PLATFORM, column, frame
from tests.switch.record import read_recording
from tests.switch.support import INSERT, RECORDED, program
from treadle_core.p4runtime import p4r
from treadle_switch import ProgramError, RequestError, Switch, WriteError
from treadle_switch.architectures import read_program
from treadle_switch.translate import SOURCE_FILE

NAMES = ("arithmetic", "entities", "parsing", "platform", "replication")
ADDS_TO_REGISTERS = "arithmetic", 6
"""A program, and the first byte of those of its packets whose answers depend on earlier ones."""


@pytest.fixture
def switch():
    switch = PLATFORM.start()
    group = finsy.P4MulticastGroupEntry(1, replicas=[1, 2])
    PLATFORM.write(switch, INSERT, group, finsy.P4CloneSessionEntry(1, replicas=[1]))
    yield switch
    assert len(switch.process(2, frame())) == 1


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("resubmit", "endless_loop"),
        ("recirculate", "endless_loop"),
        ("multiply", "endless_loop"),
        ("clone", "endless_loop"),
        ("spin_in_action", "endless_loop"),
        ("grow", "too_long"),
        ("assert", "assertion"),
    ],
)
def test_a_packet_that_would_never_finish_is_dropped_and_counted(switch, op, reason):
    switch.process(2, frame(op, operand=5))
    assert switch.drops()[reason] >= 1


def test_a_loop_that_a_shaper_paces_is_not_endless(switch):
    switch.set_port_rate(1, 10**9)
    switch.process(2, frame("recirculate"))
    switch.advance(20_000 * 800)
    assert (switch.drops(), switch.queue_depth(1)) == ({}, 1)
    switch.reset()
    switch.set_port_rate(1, None)


def test_an_index_out_of_range_is_counted_and_changes_nothing(switch):
    assert column(switch.process(2, frame("index", operand=1)), "operand") == [5]
    assert switch.faults() == {}
    assert column(switch.process(2, frame("index", operand=4)), "operand") == [4]
    assert switch.faults() == {"index_out_of_range": 5}


@pytest.mark.parametrize("data", [b"", frame()[:20], frame("spin_in_parser")])
def test_a_parser_error_is_counted_and_the_packet_goes_on(switch, data):
    assert len(switch.process(2, data)) == 1
    assert switch.faults() == {"parser_error": 1}


def test_a_frame_that_is_too_long_is_counted(switch):
    assert len(switch.process(2, frame(size=65535))) == 1
    assert (switch.process(2, frame(size=65536)), switch.drops()) == ([], {"too_long": 1})


def assert_sent_or_counted(switch, port, data):
    dropped = sum(switch.drops().values())
    assert len(switch.process(port, data)) + sum(switch.drops().values()) > dropped, data.hex()


@pytest.mark.parametrize("name", ["arithmetic", "entities", "parsing", "replication"])
def test_damaged_packets_are_sent_or_counted_and_whole_ones_then_fare_as_on_bmv2(name):
    updates, packets, recorded = read_recording(name)
    rng, switch = random.Random(5), program(name).start(priority_queues=3)
    switch.write(updates)
    for _ in range(1000):
        port, data = rng.choice(packets)
        assert_sent_or_counted(switch, port, damaged(rng, data))
    assert switch.faults()["parser_error"] > 50
    for (port, data), answer in zip(packets, recorded, strict=True):
        if (name, data[0]) != ADDS_TO_REGISTERS:
            assert sorted(switch.process(port, data)) == answer


def test_every_damaged_update_is_applied_or_refused():
    updates, packets, _ = read_recording("entities")
    rng, switch, outcomes = random.Random(6), program("entities").start(), set()
    for _ in range(6000):
        try:
            update = p4r.Update.FromString(damaged(rng, rng.choice(updates).SerializeToString()))
        except DecodeError:
            continue
        update.type = rng.randint(1, 3)
        try:
            switch.write([update])
            outcomes.add(len(switch.read([update.entity])))
        except (WriteError, RequestError) as error:
            outcomes.add(type(error))
        switch.process(*rng.choice(packets))
    assert {0, 1, WriteError} <= outcomes


def load_edited(edit):
    document = json.loads(PLATFORM.json)
    edit(document)
    Switch().load(json.dumps(document))


def first_statement(document):
    ingress = document["pipelines"][0]
    action_ids = {table["default_entry"]["action_id"] for table in ingress["tables"]}
    return next(a for a in document["actions"] if a["id"] in action_ids and a["primitives"])[
        "primitives"
    ][0]


def make_cycle(document):
    first = document["pipelines"][0]["conditionals"][0]
    first["true_next"] = first["name"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda d: first_statement(d).update(op="teleport"), "primitive 'teleport' is not supp"),
        (lambda d: d["extern_instances"].append({"type": "Crypto"}), "extern 'Crypto' is not supp"),
        (lambda d: d["parsers"][0].update(name="ingress_parser"), "compile a v1model program"),
        (lambda d: d["headers"][0].pop("header_type"), "'header_type' is missing"),
        (lambda d: d["register_arrays"][0].update(size=-1), "the size of 'In.cells' must be"),
        (make_cycle, "ingress has a cycle"),
    ],
)
def test_what_the_switch_cannot_run_is_refused_by_name(edit, cause):
    with pytest.raises(ProgramError, match=cause):
        load_edited(edit)


def test_a_refused_program_leaves_the_old_one_running(switch):
    with pytest.raises(ProgramError, match="not JSON"):
        switch.load(b"\xff{")
    with pytest.raises(ProgramError, match="P4Info does not match"):
        switch.load(PLATFORM.json, program("entities").p4info)
    assert len(switch.process(2, frame("multicast"))) == 2


@pytest.mark.parametrize("tracing", [False, True])
def test_no_name_from_a_program_reaches_its_c(tracing):
    text = program("entities").json.decode()
    renamed = text.replace("request", "MARKED").replace("In.", "MARKED.").replace(".p4", "MARKED")
    files = read_program(renamed.encode()).translate(tracing)
    assert files[SOURCE_FILE] == read_program(text.encode()).translate(tracing)[SOURCE_FILE]
    assert "MARKED" in files["names.json"]


@pytest.mark.parametrize(
    ("name", "count"),
    [("platform", 60), *(pytest.param(name, 300, marks=pytest.mark.slow) for name in NAMES[1:])],
)
def test_damaged_json_is_refused_or_gives_c_with_none_of_its_strings(name, count):
    refused = 0
    for text in mutants(json.loads(program(name).json), count, seed=count):
        try:
            assert "MARKED" not in read_program(text).translate()[SOURCE_FILE]
        except ProgramError:
            refused += 1
    assert count / 5 < refused < count


@pytest.mark.slow
def test_damaged_json_that_loads_also_compiles_and_accounts_for_every_packet():
    _, packets, _ = read_recording("parsing")
    sources = {read_program(program("parsing").json).translate()[SOURCE_FILE]}
    for text in mutants(json.loads(program("parsing").json), 1000, seed=1):
        try:
            source = read_program(text).translate()[SOURCE_FILE]
        except ProgramError:
            continue
        if source not in sources:
            sources.add(source)
            switch = Switch()
            switch.load(text)
            for port, data in packets:
                assert_sent_or_counted(switch, port, data)
        if len(sources) > 8:
            return
    pytest.fail("too few of the damaged programs loaded")


@pytest.mark.slow
def test_processes_that_start_together_build_once_and_later_ones_translate_nothing(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TREADLE_CFLAGS", "-O0")
    load = (
        "import gzip, sys; from treadle_switch import architectures, native; {};"
        "print(native.compile_program(gzip.open(sys.argv[1]).read()).path)"
    )

    def run(setup):
        command = [sys.executable, "-c", load.format(setup), RECORDED / "platform.json.gz"]
        return check_output(command, text=True)

    with ThreadPoolExecutor() as pool:
        paths = {*pool.map(run, ["pass"] * 2), run("architectures.V1modelProgram.translate = None")}
    assert len(paths) == 1
    assert re.match(re.escape(str(tmp_path)), paths.pop())
