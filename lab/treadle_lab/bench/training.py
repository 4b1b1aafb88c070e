"""What a million queue pairs cost in virtual time."""

from pathlib import Path

from treadle_lab.bench import Result, at_most
from treadle_lab.bench.sim import measure

_SCENARIO = Path(__file__).parent / "scenarios/all-to-all.yaml"


def run(leaves: int = 16) -> Result:
    """Run a direct all-to-all to its end, with one rank on each host."""
    cost = measure(_SCENARIO, {"fabric.generate.leaves": leaves})
    name = f"all-to-all of {cost.endpoints:,} ranks"
    return Result(
        [at_most(f"memory, {name}", cost.peak_mib, 4096, "MiB")], {"Cost": [cost.row(name)]}
    )
