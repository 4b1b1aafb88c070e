"""Suites that need a process of their own: in a network namespace, or under the sanitizers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from treadle_core.cbuild import find_compiler
from treadle_lab.live.namespaces import environment

HERE = Path(__file__).parent
NAMESPACE = ["unshare", "--map-root-user", "--net"]


def need_namespace():
    if subprocess.run(
        [*NAMESPACE, "ip", "link"], env=environment(), capture_output=True
    ).returncode:
        pytest.skip("this needs `ip`, and unprivileged user namespaces")


def run_suites(prefix, *arguments, **settings):
    command = [*prefix, sys.executable, "-m", "pytest", "-q", "-x", "--capture=sys", *arguments]
    done = subprocess.run(
        command, cwd=HERE, env=environment(**settings), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[:6000]


def sanitizers():
    query = [*find_compiler(), "-print-file-name=libasan.so"]
    library = Path(subprocess.check_output(query, text=True).strip())
    if not library.is_absolute():
        pytest.skip("the C compiler has no libasan")
    flags = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    return {
        "TREADLE_CFLAGS": f"{os.environ.get('TREADLE_CFLAGS', '')} {flags}",
        "LD_PRELOAD": str(library),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python leaves its own heap unfreed
    }


def test_the_switch_works_on_veths_in_a_user_namespace():
    need_namespace()
    run_suites(NAMESPACE, "on_veth.py")


@pytest.mark.slow
def test_the_data_plane_is_clean_under_asan_and_ubsan():
    suites = [
        "entities",
        "test_fidelity.py",
        "test_platform.py",
        "test_survival.py",
        "tna",
        "bfruntime",
    ]
    run_suites([], *suites, "-m", "not slow", "-k", "not trace and not json", **sanitizers())


@pytest.mark.slow
def test_an_embedder_on_several_threads_is_clean_under_asan_and_ubsan():
    run_suites([], "../lab/sim/test_threads.py", **sanitizers())


@pytest.mark.slow
def test_the_packet_thread_is_clean_under_asan_and_ubsan():
    need_namespace()
    run_suites(NAMESPACE, "on_veth.py", "-k", "not command", **sanitizers())
