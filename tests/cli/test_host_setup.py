"""`treadle host setup`, in a network namespace and a folder of the test's own."""

import json
import os
import shutil
import stat
import subprocess
import sys
import venv

import pytest

from tests.conftest import need_lab
from tests.support.commands import Treadle
from tests.support.waiting import eventually
from treadle_controller.http_server.tokens import host_token
from treadle_core.settings import read_settings
from treadle_lab.live.namespaces import enter_command, environment, unshare_command

TOKEN = "an operator's long secret"
URL = "http://127.0.0.1:7400"
FABRIC = """\
mtu: 4200
generate: {kind: single, hosts_per_leaf: 3}
switches: {leaf1: {address: "127.0.0.1:9559"}}
"""


class Server:
    """A namespace with one Ethernet interface, `fast0`."""

    def __init__(self, folder, keeper):
        self.folder, self._enter = folder, enter_command(int(keeper.stdout.readline()))
        self.stop = keeper.stdin.close  # and with it, all that runs in the namespace
        self.settings = folder / "etc/host.env"
        self.treadle = self.command(folder / "home")
        (folder / "f.yaml").write_text(FABRIC)
        (folder / "token").write_text(host_token(TOKEN, "h2") + "\n")

    def command(self, home, **more):
        return Treadle(home, self._enter, TREADLE_SETTINGS=str(self.settings), **more)

    def run(self, *command):
        return subprocess.check_output([*self._enter, *command], env=environment(), text=True)

    def ip(self, *arguments):
        return json.loads(self.run("ip", "-json", *arguments))

    def setup(self, *more, host="h2", treadle=None):
        given = ("--controller", URL, "--token-file", self.folder / "token", "--no-capability")
        command = ("host", "setup", self.folder / "f.yaml", host, *given, *more)
        return (treadle or self.treadle).run(*command)


@pytest.fixture
def server(tmp_path_factory):
    need_lab()
    script = (
        "ip link set lo up; ip link add fast0 type veth peer name far0; ip link set far0 up; "
        "read pid _ </proc/self/stat; echo $pid; exec cat"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*unshare_command(), "sh", "-ec", script]
    with subprocess.Popen(command, env=environment(), **pipes) as keeper:
        yield Server(tmp_path_factory.mktemp("server"), keeper)


def test_a_server_gets_its_addresses_mtu_and_routes_and_a_second_run_is_harmless(server):
    for more in (["--interface", "fast0"], []):  # by then its MAC address finds it
        assert server.setup("--no-priorities", *more)[0] == 0
        [link] = server.ip("-4", "address", "show", "dev", "fast0")
        assert (link["mtu"], [each["local"] for each in link["addr_info"]]) == (4200, ["10.0.1.2"])
        assert server.ip("link", "show", "dev", "fast0")[0]["address"] == "02:00:0a:00:01:02"
        assert [route["dst"] for route in server.ip("route")] == ["10.0.1.1", "10.0.1.2/31"]
    assert read_settings(server.settings)["TREADLE_INTERFACE"] == "fast0"
    assert stat.S_IMODE(server.settings.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        (["--interface", "fast0", "--no-priorities", "--dry-run"], 0, "mtu 4200"),
        (["--interface", "fast0"], 1, "pass --no-priorities"),
        (["--no-priorities"], 1, "no interface has the MAC address of h2"),
    ],
)
def test_a_dry_run_or_a_failed_check_changes_nothing(server, more, status, message):
    before = server.ip("address")
    found = server.setup(*more)
    assert (found[0], message in found[1] + found[2]) == (status, True), found
    assert (server.ip("address"), server.settings.exists()) == (before, False)


def test_a_file_with_more_than_settings_is_replaced_only_with_force_and_an_input_never(server):
    given = ("--interface", "fast0", "--no-priorities")
    server.settings.parent.mkdir()
    server.settings.symlink_to(server.folder / "token")
    assert "is one of this command's inputs" in server.setup(*given, "--force")[2]
    server.settings.unlink()
    server.settings.write_text("MINE=1\n")
    assert "pass --force" in server.setup(*given)[2]
    assert server.settings.read_text() == "MINE=1\n"
    assert server.setup(*given, "--force")[0] == 0
    assert read_settings(server.settings)["TREADLE_CONTROLLER"] == URL


def test_a_nic_with_dcb_gets_the_fabrics_priorities(server):
    """A veth has no DCB, so a script stands in. Like mlx5 and ice, it takes only DSCP rules."""
    fake = server.folder / "dcb"
    refuse = 'case "$*" in *default-prio*|*ethtype-prio*|*port-prio*|*pcp-prio*) exit 1;; esac'
    fake.write_text(f'#!/bin/sh\n{refuse}\necho "$@" >>"$0.calls"\n')
    fake.chmod(0o700)
    treadle = server.command(server.folder, PATH=f"{server.folder}:{os.environ['PATH']}")
    assert server.setup("--interface", "fast0", treadle=treadle)[0] == 0
    assert fake.with_suffix(".calls").read_text().splitlines()[1:] == [
        "app replace dev fast0 dscp-prio 0:1 26:1 48:3",
        "pfc set dev fast0 prio-pfc all:off 1:on",
    ]


def test_only_a_private_copy_of_python_gets_the_capability(server):
    if not (getcap := shutil.which("getcap", path=environment()["PATH"])):
        pytest.skip("needs getcap: sudo apt install libcap2-bin")
    venv.create(folder := server.folder / "venv", symlinks=True)
    more = ("--capability", "--python", folder / "bin/python")
    assert server.setup("--interface", "fast0", "--no-priorities", *more)[0] == 0
    copy = folder / "bin/python-raw"
    assert server.run(getcap, copy, os.path.realpath(sys.executable)) == f"{copy} cap_net_raw=ep\n"
    assert stat.S_IMODE(copy.stat().st_mode) == 0o750
    assert server.run(copy, "-c", "import sys; print(sys.prefix)").strip() == str(folder)


@pytest.mark.slow
def test_a_controller_in_plaintext_beyond_loopback_is_saved_only_when_asked_for(server):
    given = ("--interface", "fast0", "--no-priorities", "--controller", "http://0.0.0.0:7400")
    assert "TREADLE_PLAINTEXT=1" in server.setup(*given)[2]
    assert not server.settings.exists()
    assert server.setup(*given, "--plaintext")[0] == 0
    assert read_settings(server.settings)["TREADLE_PLAINTEXT"] == "1"


@pytest.mark.slow
def test_the_token_is_tried_and_programs_then_find_the_controller_by_themselves(server):
    operator = server.command(server.folder / "controller", TREADLE_TOKEN=TOKEN)
    with operator.start("serve", server.folder / "f.yaml", "--listen", "127.0.0.1:7400"):
        try:
            eventually(lambda: operator.run("jobs")[0] == 0, 90)
            given = ("--interface", "fast0", "--no-priorities")
            assert "is not what `treadle token h1` printed" in server.setup(*given, host="h1")[2]
            assert server.setup(*given)[0] == 0
            assert server.treadle.json("jobs") == []
            assert "the token of h2 reaches only its own jobs" in server.treadle.run("status")[2]
            (server.folder / "token").write_text(host_token("another secret", "h2"))
            assert "this token is not valid" in server.setup(*given)[2]
        finally:
            server.stop()


def test_a_bonded_server_gets_one_address_on_both_nics_and_keeps_its_default_route(server):
    (server.folder / "f.yaml").write_text(
        "switches: [leaf1, leaf2]\n"
        "hosts: {h2: {bond: true, ip: 10.1.0.2, ipv6: 'fd00::2'}, other: {tenant: red}}\n"
        "routers: {edge: {ip: 192.0.2.1, ipv6: 'fd00::1'}}\n"
        "routes: [{prefix: 0.0.0.0/0, via: edge}]\n"
        "links: [[h2, leaf1], [h2, leaf2], [other, leaf1], [edge, leaf2], [leaf1, leaf2]]\n"
    )
    script = (
        "mount -t tmpfs none /run; mount -t proc none /proc; "
        "ip link add fast1 type veth peer name far1; ip link set far1 up; "
        "ip link add office up type veth; ip route add default dev office metric 100"
    )
    server.run("sh", "-ec", script)
    for more in (["--interface", "fast0", "--interface", "fast1"], []):
        status, _, errors = server.setup("--no-priorities", *more)
        assert status == 0, errors
        routes = server.ip("route") + server.ip("-6", "route", "show", "fd00::1")
        spread = {r["dst"] for r in routes if len(r.get("nexthops", ())) == 2}
        assert spread == {"default", "10.1.0.2", "192.0.2.1", "fd00::1"}
        assert server.ip("route", "get", "203.0.113.1")[0]["dev"] == "office"
        watchers = "cat /proc/[0-9]*/cmdline | grep -zcx 'treadle_core.bonds.watche[r]' || true"
        eventually(lambda watchers=watchers: server.run("sh", "-c", watchers) == "2\n")

    def interfaces():
        [route] = server.ip("route", "show", "192.0.2.1")
        return {hop["dev"] for hop in route.get("nexthops", [route])}

    def children():
        supervisor = server.run("cat", "/run/treadle-bond.pid").strip()
        parents = f"grep -slx 'PPid:.{supervisor}' /proc/[0-9]*/status || true"
        return {path.split("/")[2] for path in server.run("sh", "-c", parents).split()}

    for name in ("KILL", "TERM"):  # its supervisor starts another, which takes the links below
        [watcher] = children()
        server.run("sh", "-c", f"kill -s {name} {watcher}")
        eventually(lambda watcher=watcher: children() - {watcher})
    for state, used in [("down", {"fast0"}), ("up", {"fast0", "fast1"})]:  # no leaf answers here
        server.run("ip", "link", "set", "fast1", state)
        eventually(lambda used=used: interfaces() == used)
    server.run("sh", "-c", "kill $(cat /run/treadle-bond.pid)")
    eventually(lambda: server.run("sh", "-c", watchers) == "0\n")
