"""Chakra traces and AICB workloads, against answers worked out on paper."""

import gzip
import io
import json

import pytest
from google.protobuf.proto import serialize_length_prefixed
from typer.testing import CliRunner

from tests.lab.sim.training.configs import FABRIC, job_of, loaded
from treadle_cli.main import app
from treadle_core.chakra import COLLECTIVES, Attribute, GlobalMetadata, Inputs, Node, NodeType
from treadle_core.errors import TreadleError
from treadle_lab.sim.run import simulate

MB = 1_000_000
ONE_SWITCH = {"mtu": 4200, "generate": {"kind": "single", "hosts_per_leaf": 4}}
NS_A_MB = 81_900  # at 100 Gb/s, with headers


def node(number, kind, *after, micros=0, **attributes):
    kinds = {bool: "bool_val", int: "int64_val", str: "string_val"}
    listed = [Attribute(name=name, **{kinds[type(v)]: v}) for name, v in attributes.items()]
    return Node(id=number, type=kind, data_deps=after, duration_micros=micros, attr=listed)


def compute(number, micros, *after, **attributes):
    return node(number, NodeType.COMPUTE, *after, micros=micros, **attributes)


def collective(number, name, size, *after, **attributes):
    kind = COLLECTIVES.index(name)
    return node(number, NodeType.COLLECTIVE, *after, comm_type=kind, comm_size=size, **attributes)


def encoded(nodes):
    stream = io.BytesIO()
    for message in [GlobalMetadata(), *nodes]:
        serialize_length_prefixed(message, stream)
    return stream.getvalue()


@pytest.fixture
def chakra(tmp_path):
    def chakra(*ranks, **keys):
        for rank, nodes in enumerate(ranks):
            data = nodes if isinstance(nodes, bytes) else encoded(nodes)
            (tmp_path / f"job.{rank}.et").write_bytes(gzip.compress(data) if rank % 2 else data)
        return {"trace": {"path": str(tmp_path / "job"), "gpus_per_server": 1, **keys}}

    return chakra


@pytest.mark.parametrize(
    ("name", "megabytes"),
    [
        *[("all_reduce", 6), ("reduce", 6), ("reduce_scatter", 3), ("all_gather", 12)],
        *[("all_to_all", 3), ("broadcast", 3), ("gather", 3), ("scatter", 0.75)],
    ],
)
def test_each_collective_sends_its_bytes_for_a_ranks_input_of_a_megabyte(chakra, name, megabytes):
    job = job_of(chakra(*[[collective(1, name, MB)]] * 4))
    assert job["payload_bytes"] == megabytes * MB
    assert job["exposed_ns"] == {name: job["iteration_ns"]}


@pytest.mark.parametrize("name", ["all_reduce", "all_gather", "broadcast", "barrier"])
def test_the_switches_carry_a_trace_too(chakra, name):
    job = job_of(
        chakra(
            *[[collective(1, name, MB * (name != "barrier"))]] * 4,
            all_reduce="in-network",
            all_gather="multicast",
        )
    )
    assert (job["finished"], job["payload_bytes"]) == (True, 0)


@pytest.mark.parametrize("sample", ["all", "500 kB"])
def test_a_collective_waits_for_its_last_rank_and_overlaps_what_does_not_need_it(chakra, sample):
    def rank(first_us):
        calls = [compute(1, first_us), collective(2, "all_reduce", 10 * MB, 1)]
        return [*calls, compute(3, 300, 1), compute(4, 50, 2, 3)]

    job = job_of(chakra(rank(100), rank(400), sample=sample))
    assert job["iteration_ns"] == pytest.approx(450_000 + 10 * NS_A_MB, rel=0.02)
    assert job["compute_ns"] == 600_000
    assert job["communication_ns"] == pytest.approx(10 * NS_A_MB - 150_000, rel=0.03)


@pytest.mark.parametrize("sample", ["all", "500 kB"])
def test_groups_that_share_a_nic_share_its_rate(chakra, sample):
    first, second = (collective(n, "all_reduce", 5 * MB, pg_name=str(n)) for n in (1, 2))
    job = job_of(chakra([first, second], [first, second], sample=sample))
    assert job["iteration_ns"] == pytest.approx(10 * NS_A_MB, rel=0.03)


def test_many_groups_share_the_switches_slots(chakra):
    nodes = [collective(n, "all_reduce", 1000, pg_name=str(n)) for n in range(1, 13)]
    assert job_of(chakra(nodes, nodes, nodes, all_reduce="in-network"))["finished"]


def test_goodput_counts_the_time_in_which_a_connection_is_idle(chakra):
    nodes = [
        collective(1, "all_reduce", MB),
        compute(2, 800, 1),
        collective(3, "all_reduce", MB, 2),
    ]
    summary = simulate(loaded(chakra(nodes, nodes))).summary()
    seconds = summary["jobs"]["trace"]["iteration_ns"] / 1e9
    assert summary["total"]["goodput_bps"] == pytest.approx(8 * 4 * MB / seconds, rel=0.01)


def test_a_group_is_the_ranks_that_name_it_and_a_server_keeps_its_own_traffic(chakra):
    def rank(within, across):
        return [
            collective(1, "all_reduce", 50 * MB, pg_name=within),
            collective(2, "all_reduce", MB, 1, pg_name=across),
        ]

    ranks = rank("a", "x"), rank("a", "y"), rank("b", "x"), rank("b", "y")
    job = job_of(chakra(*ranks, gpus_per_server=2))
    assert (job["servers"], job["payload_bytes"]) == (2, 4 * MB)


def test_sends_pair_with_receives_by_their_tags(chakra):
    sender = [
        compute(1, 100),
        node(2, NodeType.SEND, 1, comm_dst=1, comm_tag=7, comm_size=MB),
        node(3, NodeType.SEND, comm_dst=1, comm_tag=8, comm_size=1000),
    ]
    receiver = [
        node(1, NodeType.RECEIVE, comm_src=0, comm_tag=8),
        node(2, NodeType.RECEIVE, comm_src=0, comm_tag=7),
        compute(3, 500, 2),
    ]
    job = job_of(chakra(sender, receiver, speedup=2))
    assert job["iteration_ns"] == pytest.approx(300_000 + NS_A_MB + 2000, rel=0.01)


def test_the_quirks_of_converted_traces_are_tolerated_with_notes(chakra):
    launch = compute(2, 5, 99, is_cpu_op=True)
    unsized = node(3, NodeType.COLLECTIVE, 2, micros=7, is_cpu_op=True)
    item = chakra(
        [
            launch,
            unsized,
            compute(4, 0, 3, num_ops=500_000_000_000),
            collective(5, "all_reduce", MB, 4),
        ]
    )
    item["trace"]["gpu"] = {"like": "H100", "teraflops": 1000, "efficiency": 0.5}
    job = job_of(item)
    assert (job["compute_ns"], job["waiting_ns"]) == (pytest.approx(10**6, rel=1e-5), 12_000)
    assert "dependencies on nodes that it lacks: 1" in str(loaded(item).notes)
    assert "collectives of groups with one rank" in str(loaded(item).notes)


@pytest.mark.parametrize(("is_circular", "micros"), [(False, 30), (True, 25)])
def test_control_dependencies_count_unless_they_form_a_circle(chakra, is_circular, micros):
    first, second, on_cpu = compute(1, 10), compute(2, 15, 1), compute(3, 5, is_cpu_op=True)
    on_cpu.ctrl_deps.append(2)
    first.ctrl_deps.extend([2] * is_circular)
    assert job_of(chakra([first, second, on_cpu]))["iteration_ns"] == 1000 * micros


SUM = collective(1, "all_reduce", 8)


@pytest.mark.parametrize(
    ("ranks", "problem"),
    [
        ([[SUM], [collective(1, "barrier", 0)]], "all_reduce on rank 0, but barrier on rank 1"),
        ([[SUM, collective(2, "reduce", 8)], [SUM]], "call 2 .* but nothing on rank 1"),
        ([[node(1, NodeType.SEND, comm_dst=1)], [compute(1, 1)]], "that rank receives 0"),
        ([[compute(1, 1, 2), compute(2, 1, 1)]], "2 nodes wait for each other"),
        ([[compute(1, 1), compute(1, 1)]], "two nodes with one id"),
        ([[collective(1, "all_reduce", -5)]], "`comm_size` of node 1 is no number from 0 up"),
        ([encoded([SUM, SUM])[:-3]], "cut short after 1 nodes"),
        ([b'{"nodes": []}'], "is no Chakra trace"),
        ([b""], "has no nodes"),
        ([[SUM]] * 5, "needs 5 servers, but only 4"),
        ([], "there is no job.0.et"),
    ],
)
def test_a_bad_trace_is_refused_with_the_cause(chakra, ranks, problem):
    with pytest.raises(TreadleError, match=problem):
        loaded(chakra(*ranks))


def test_a_missing_rank_is_named(chakra, tmp_path):
    item = chakra(*[[SUM]] * 3)
    (tmp_path / "job.1.et").unlink()
    with pytest.raises(TreadleError, match=r"job\.1\.et is missing: .* for rank 1$"):
        loaded(item)


def groups(values):
    name = "## process_group:init ##"
    return Node(id=2, name=name, type=NodeType.METADATA, inputs=Inputs(values=values))


WORLD = json.dumps([{"pg_name": "0", "ranks": [], "group_size": 4, "group_count": 9}])


@pytest.mark.parametrize(
    "witness",
    [
        groups(str([WORLD])),
        groups(json.dumps([WORLD])),
        groups("""['[{"pg_name": "1", "ranks": [1, 3]}, {"pg_name": "2", "ranks": [0]}]']"""),
        groups("""['[{"pg_name": "1", "ranks": [0, 3, ...']"""),
        collective(2, "broadcast", 8, comm_src=3, pg_name="1"),
        node(2, NodeType.SEND, comm_dst=3, comm_size=8),
        node(2, NodeType.RECEIVE, comm_src=3),
    ],
    ids=["size", "size in JSON", "members", "cut short", "root", "send", "receive"],
)
def test_a_trace_that_shows_more_ranks_than_it_has_files_is_refused(chakra, witness):
    problem = r"job\.2\.et is missing: node 2 of job\.1\.et shows a rank 3, .* ranks 2 to 3$"
    with pytest.raises(TreadleError, match=problem):
        loaded(chakra([SUM], [SUM, witness]))


def test_a_trace_with_all_the_ranks_of_its_groups_runs(chakra):
    assert job_of(chakra(*[[SUM, groups(str([WORLD]))]] * 4))["gpus"] == 4


def test_the_timeline_has_every_task_of_every_row(chakra, tmp_path):
    nodes = [compute(1, 100), collective(2, "all_reduce", MB, 1), compute(3, 20, 2)]
    scenario = {"fabric": FABRIC, "traffic": [chakra(nodes, nodes, iterations=2)]}
    (path := tmp_path / "scenario.json").write_text(json.dumps(scenario))
    arguments = ["sim", str(path), "--json", "--timeline", str(tmp_path / "timeline.json")]
    job = json.loads(CliRunner().invoke(app, arguments).stdout)["jobs"]["trace"]
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X" and event["pid"] == 2]
    assert [span["cat"] for span in spans] == ["compute", "all_reduce", "compute"] * 2
    assert (spans[1]["ts"], spans[2]["dur"]) == (100, 20)
    assert spans[-1]["ts"] + 20 == pytest.approx(2 * job["iteration_ns"] / 1000)
    assert {"name": "trace: rank 1"} in [event.get("args") for event in events]


# AICB.

HEADER = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: {} checkpoints: 0\n"
GRADIENTS = "grad\t-1\t0\tNONE\t0\t0\tNONE\t0\t0\tREDUCESCATTER\t4000000\t100\n"
LAYER = "mlp\t-1\t1000000\tALLREDUCE\t200000\t1000000\tALLREDUCE\t200000\t1000000\tNONE\t0\t100\n"


@pytest.fixture
def aicb(tmp_path):
    def aicb(text, **keys):
        (path := tmp_path / "workload.txt").write_bytes(text.encode())
        return {"trace": {"path": str(path), "gpus_per_server": 1, **keys}}

    return aicb


@pytest.mark.parametrize(
    "save", [str, str.lower, lambda text: text.replace("\t", ";").replace("\n", "\r\n")]
)
def test_an_aicb_workload_fills_the_servers_and_gives_each_phase_its_group(aicb, save):
    job = job_of(aicb(save(HEADER.format(2) + "3\n" + GRADIENTS + 2 * LAYER)), ONE_SWITCH)
    assert (job["gpus"], job["compute_ns"]) == (4, 6_000_100)
    assert job["payload_bytes"] == 4 * (4 * 200_000 + 2 * MB)
    assert job["exposed_ns"]["data"] == pytest.approx(2 * NS_A_MB, rel=0.1)


def test_an_aicb_suffix_chooses_the_experts_groups(aicb):
    row = "moe -1 0 ALLTOALL_EP 1000000 0 NONE 0 0 ALLGATHER_DP_EP 300000 0\n"
    job = job_of(aicb(HEADER.format("1 ep: 2 all_gpus: 4") + f"1\n{row}"))
    assert job["payload_bytes"] == 4 * (500_000 + 150_000)
    assert job["exposed_ns"].keys() == {"expert", "data"}


def test_a_misspelt_key_of_an_aicb_workload_is_named(aicb):
    assert "all_gpu:" in loaded(aicb(HEADER.format("1 all_gpu: 2") + f"1\n{LAYER}")).notes[0]


def test_an_aicb_pipeline_has_the_bubble_of_its_microbatches(aicb):
    header = HEADER.format("1 pp: 4 vpp: 1 ga: 6 all_gpus: 4 pp_comm: 1000.0")
    first = LAYER.replace("\t100\n", "\t101\n")  # AICB's microbatches differ a little
    job = job_of(aicb(f"{header}7\n{GRADIENTS}{first}{5 * LAYER}"))
    assert job["iteration_ns"] == pytest.approx((6 + 3) * 3e6, rel=0.005)
    assert job["payload_bytes"] == 2 * 6 * 3 * 1000


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "1: an AICB workload starts with one of"),
        (f"MICRO\n2\n{LAYER}", "2: this line counts 2 rows, but 1 follow"),
        (f"MICRO\n1\n{LAYER[:-5]}", "3: a row has 12 columns, and this one has 11"),
        (f"MICRO\n1\n{LAYER.replace('ALLREDUCE', 'ALLSORT')}", "3: 'ALLSORT' is no collective"),
        ("MICRO\n99999999\n", "2: .* tasks, the limit"),
        (HEADER.format("1 pp: 2 ga: 2") + f"2\n{GRADIENTS}{LAYER}", "1: the rows do not repeat"),
        (HEADER.format("1 all_gpus: 9216") + f"1\n{LAYER}", "need 9,216 servers.* set `gpus`"),
    ],
)
def test_a_bad_aicb_workload_is_refused_with_the_cause(aicb, text, problem):
    with pytest.raises(TreadleError, match=problem):
        loaded(aicb(text))
