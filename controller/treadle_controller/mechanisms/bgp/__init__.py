"""BGP from the border leaves to outside routers.

    router --TCP--> ExaBGP --> speaker.py --> rib.py --> the document --> ../vrfs/ --> switches
                                 ^ policy.py says what is accepted and announced

`peers.py` replaces sessions when the fabric changes.

This mechanism plans nothing itself. `../acl.py` has the rows by which a session crosses a border.
"""

from treadle_controller.mechanisms.vrfs.routes import BGP_DOCUMENT
from treadle_controller.state import Live, Mechanism, State


class Bgp(Mechanism):
    """Learns the routers' routes, and announces the fabric's own prefixes."""

    name = BGP_DOCUMENT

    async def run_live(self, live: Live) -> None:
        while not (live.state.fabric.spec.bgp or live.state.documents.get(self.name)):
            await live.changed()
        from treadle_controller.mechanisms.bgp.task import Task  # most fabrics never need it

        await Task(live).run()

    def check_live(self, state: State) -> None:
        if state.fabric.spec.bgp:
            from treadle_controller.mechanisms.bgp.sessions import check_sessions

            check_sessions(state)
