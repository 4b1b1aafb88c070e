"""Notices a BGP neighbour, or a static route's next hop, that has died behind a live carrier.

    requests.py --packet-out--> the next hop --reply--> its port's counter --> tracker.py
                                        switches <-- ../vrfs/routes.py <-- the document

The P4 absorbs ARP replies and neighbour advertisements, but counts every frame that a port
receives. So any frame is a sign of life, and a next hop that is sending needs no request at all.
"""

from treadle_controller.mechanisms.vrfs.routes import TRACKING_DOCUMENT, has_routes
from treadle_controller.state import Live, Mechanism


class NextHopTracking(Mechanism):
    """Keeps the list of the next hops that do not answer."""

    name = TRACKING_DOCUMENT

    async def run_live(self, live: Live) -> None:
        while not (has_routes(live.state.fabric) or live.state.documents.get(self.name)):
            await live.changed()
        from treadle_controller.mechanisms.next_hop_tracking.task import Task  # seldom needed

        await Task(live).run()
