"""From the inventory to where each switch is, and what it is."""

from treadle_controller.deploy.pipeline import listed_profile, listing
from treadle_controller.fabric import Fabric
from treadle_controller.fabric.inventory import SwitchSpec
from treadle_controller.fabric.port_map import PortMap
from treadle_controller.live.connection import Loading, Target, Tls
from treadle_core.errors import TreadleError
from treadle_core.profiles import Profile, common_to


def listed_target(fabric: Fabric, name: str, profile: Profile, tls: Tls | None = None) -> Target:
    """Return a switch's target. `profile` and `tls` serve if the inventory gives it none."""
    return target_of(name, listing(fabric, name), profile, tls)


def target_of(name: str, spec: SwitchSpec, profile: Profile, tls: Tls | None = None) -> Target:
    """Like `listed_target`, for one entry of an inventory."""
    if not spec.address:
        raise TreadleError(
            f"switches.{name}.address: the controller needs it to reach this switch; "
            f"write `{name}: {{address: HOST:9559}}`"
        )
    profile = listed_profile(spec, profile)
    return Target(
        name,
        spec.address,
        spec.device_id,
        Tls(spec.tls.ca, spec.tls.certificate, spec.tls.key) if spec.tls else tls,
        ports=PortMap.of(spec, profile),
        profile=profile,
        pipeline=spec.pipeline,
        loading=Loading.WHEN_EMPTY if spec.profile else Loading.ALWAYS,
    )


def fabric_profile(fabric: Fabric, default: Profile) -> Profile:
    """Return the profile to plan for: what all of the fabric's switches can do."""
    return common_to(listed_profile(listing(fabric, name), default) for name in fabric.switches)
