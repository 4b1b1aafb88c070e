"""The WAN engine reads what a network sends it, so its tests also run under the sanitizers."""

from pathlib import Path

import pytest

from tests.switch.test_isolated import run_suites, sanitizers


@pytest.mark.slow
def test_the_wan_engine_is_clean_under_asan_and_ubsan():
    suite = str(Path(__file__).with_name("test_wan_nic.py"))
    run_suites([], suite, "-k", "every_byte or damaged or outage or no_recovery", **sanitizers())
