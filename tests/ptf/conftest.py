"""PTF under pytest, on the embedded switch and, where it is installed, on BMv2."""

from contextlib import ExitStack, closing

import pytest
from ptf import ptfutils

from tests.ptf.harness import TIMEOUT_S, SwitchUnderTest
from treadle_core.profiles import profile_named
from treadle_lab.live.rig import start_rig

ptfutils.default_timeout = TIMEOUT_S
ptfutils.default_negative_timeout = 0.1


@pytest.fixture(scope="module")
def make_switch(target):
    """`make_switch(fabric, name)` returns that switch, freshly loaded with the fabric's plan.

    Its process lasts for the module, so make each fabric once, as a constant.
    """
    running = {}
    with ExitStack() as stack:

        def make(fabric, name):
            if (fabric, name) not in running:
                rig = stack.enter_context(start_rig(fabric, name, target))
                switch = SwitchUnderTest(rig, fabric, name, profile_named(target))
                running[fabric, name] = stack.enter_context(closing(switch))
            running[fabric, name].reset()
            return running[fabric, name]

        yield make
