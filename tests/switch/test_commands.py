"""`treadle-switch stf`, the command's errors, and `treadle shell`."""

import os
import subprocess
import sys

import pytest

from tests.switch.support import ask, program, request
from treadle_controller.fabric import build_fabric, leaf_spine
from treadle_switch import LiveSwitch
from treadle_switch.main import main

P = program("entities")

CASE = f"""
add prefix_table tag:0 b:0x0a****** answer(result:0x11)
add ternary_table 1 b:0x******01 answer(result:0x22)
add ternary_table 2 b:0x****0001 answer(result:0x33)
add exact_table a:1 c:2 answer(result:0x44) = first
setdefault exact_table answer(result:0x55)  # a comment
register_write cells 1 0x66
packet 2 {request("prefix", b=0x0A000001).hex()}
packet 2 {request("ternary", b=1).hex()}
packet 2 {request("exact", a=1, c=2).hex()}
packet 2 {request("exact").hex()}
packet 2 {request("register", b=1).hex()}
{"".join(f"expect 1 {'*' * 52} {result}{chr(10)}" for result in (11, 33, 44, 55, 66))}
check_counter hits($first) packets == 1
"""


@pytest.fixture
def stf(tmp_path, capsys):
    def run(case):
        (tmp_path / "program.json").write_bytes(P.json)
        (tmp_path / "case.stf").write_text(case)
        status = main(["stf", str(tmp_path / "program.json"), str(tmp_path / "case.stf")])
        return status, "".join(capsys.readouterr())

    return run


def test_an_stf_case_passes(stf):
    status, output = stf(CASE)
    assert (status, output[:4]) == (0, "PASS")


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("result:0x33", "result:0x34", "port 1, packet 1: expected"),
        ("* 66", "* 66$", "port 1, packet 4"),
        ("check_counter", "expect 2 00\ncheck_counter", "port 2: expected 1 packets, got 0"),
        ("packets == 1", "packets > 1", "it is 1"),
        ("add prefix_table", "add nonsense", "line 2: 'nonsense' names nothing"),
        ("register_write", "teleport", "line 7: the command 'teleport' is not supported"),
    ],
)
def test_a_wrong_stf_case_fails_and_says_where(stf, before, after, cause):
    status, output = stf(CASE.replace(before, after))
    assert status == 1
    assert cause in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "either a program's JSON or --no-p4"),
        ("--no-p4 -i 1@a -i 1@b", "same port"),
        ("--no-p4 -- --priority-queues 9", "from 1 to 8"),
        ("--no-p4 -- --grpc-server-ssl", "TLS needs"),
        ("absent.json", "absent.json: No such file"),
    ],
)
def test_a_bad_command_line_gets_one_line_of_explanation(arguments, cause, capsys):
    assert main(arguments.split()) == 1
    assert cause in capsys.readouterr().err


def shell(switch, script, **settings):
    command = [sys.executable, "-m", "treadle_cli", "shell", *switch.split()]
    settings = {**os.environ, **settings}
    done = subprocess.run(command, input=script, env=settings, capture_output=True, text=True)
    if "installing p4runtime-shell failed" in done.stderr:
        pytest.skip("p4runtime-shell cannot be installed here")
    return done.stdout + done.stderr


@pytest.mark.slow
def test_the_real_shell_writes_an_entry_that_packets_then_hit(tmp_path):
    script = (
        'entry = table_entry["prefix_table"](action="answer")\n'
        'entry.match["tag"], entry.match["b"], entry.action["result"] = "0", "10.0.0.0/8", "99"\n'
        "entry.insert()\n"
    )
    with LiveSwitch({}, address="127.0.0.1:0", device_id=1) as switch:
        switch.load(P.json, P.p4info)
        output = shell(switch.address, script, IPYTHONDIR=str(tmp_path))
        twin = P.start()
        twin.write(switch.snapshot())
    assert ask(twin, "prefix", b=0x0A010203) == 99, output


@pytest.mark.slow
def test_the_shell_finds_a_lab_s_switch_by_name_and_leaves_its_controller_in_charge(
    make_lab, tmp_path
):
    lab = make_lab(build_fabric(leaf_spine(spines=1, leaves=2, hosts_per_leaf=1)))
    settings = lab.environment() | {"IPYTHONDIR": str(tmp_path)}
    script = 'print("entries:", sum(len(list(TableEntry(t.name).read())) for t in tables) > 9)\n'
    assert "entries: True" in shell("leaf1", script, **settings)
    assert "no switch is named 'leaf9'" in shell("leaf9", "", **settings)
    assert lab.client.get("status")["ready"]
