"""The embedded v1model switch and its P4Runtime server, in memory.

The pipeline is the compiled P4, and arbitration is the switch's own. As P4Runtime allows, a Write's
updates are applied in a random order. Most switches refuse an atomic write, as BMv2 does.
"""

from functools import partial
from types import SimpleNamespace

from tests.chaos.box import Box, udp_frame
from treadle_controller.protocols.device import Device
from treadle_controller.protocols.p4runtime.schema import Schema
from treadle_core.p4runtime import p4r
from treadle_core.profiles import EMBEDDED
from treadle_core.program import treadle_program
from treadle_core.wire.link_reports import event_frame
from treadle_core.wire.liveness import EventKind
from treadle_switch import Options, Switch
from treadle_switch.entities.checks import unimplemented
from treadle_switch.server.arbitration import Arbiter, Connection
from treadle_switch.server.p4runtime import P4RuntimeService

SCHEMA = Schema(treadle_program().p4info)
_FORWARDING = {SCHEMA.tables[name].preamble.id for name in ("routes", "next_hops")}
_METHODS = (
    "Write",
    "Read",
    "SetForwardingPipelineConfig",
    "GetForwardingPipelineConfig",
    "Capabilities",
)


class ShufflingSwitch(Switch):
    """Checks after each update that `addresses` go their old way or their new one."""

    def __init__(self, random, addresses):
        super().__init__(Options(cpu_port=EMBEDDED.cpu_port, priority_queues=4))
        self.misrouted, self.has_atomic_writes = [], True
        self._random, self._addresses = random, addresses

    def write(self, updates):
        updates = self._random.sample(list(updates), len(updates))
        if not any(each.entity.table_entry.table_id in _FORWARDING for each in updates):
            return super().write(updates)
        ways = [self._ways()]
        for update in updates:
            super().write([update])
            ways.append(self._ways())
        for address, old, *between, new in zip(self._addresses, *ways, strict=True):
            if set(between) - {old, new}:
                self.misrouted.append(address)
        return None

    def write_at_once(self, updates):
        if not self.has_atomic_writes:
            raise unimplemented("no atomicity")
        super().write_at_once(updates)

    def _ways(self):
        sent = (self.process(1, udp_frame(address, 0)) for address in self._addresses)
        return [tuple(port for port, _ in frames) for frames in sent]


class V1modelBox(Box):
    def __init__(self, name, random, addresses):
        self.switch = ShufflingSwitch(random, addresses)
        self.switch.has_atomic_writes = name.endswith("2")
        self.switch.packet_out = self._packet_out
        self.device = Device(name, name)
        self.dead_ports = set()
        self.on_sent = lambda port, frame: None
        """Gets what the switch sends on its cables by itself."""
        super().__init__(name, random)

    @property
    def misrouted(self):
        return self.switch.misrouted

    def power_on(self):
        super().power_on()
        self.arbiter = Arbiter(device_id=1)
        self._server = P4RuntimeService(self.switch, self.arbiter)
        self.methods = {
            name: (getattr(self._server, name), getattr(p4r, f"{name}Request")) for name in _METHODS
        }

    def open_stream(self, outbox):
        session, arbiter, server = Connection(outbox), self.arbiter, self._server

        def take(request):
            if request.HasField("arbitration"):
                arbiter.arbitrate(session, request.arbitration)
            else:
                server._handle(session, request)

        return SimpleNamespace(take=take, end=partial(arbiter.leave, session))

    def forward(self, port, frame):
        """Return the ports and frames that leave, or None if the switch has no program."""
        return self.switch.process(port, frame) if self.switch.p4info else None

    def receive(self, port, frame):
        """Like `forward`, but what leaves goes to the controller or to `on_sent`."""
        self._process(port, frame)

    def set_carrier(self, port, up):
        (self.dead_ports.discard if up else self.dead_ports.add)(port)
        self._event(EventKind.PORT_UP if up else EventKind.PORT_DOWN, port)

    def entries(self, table=None):
        """Return what the switch holds now, in one table or in all."""
        if not self.switch.p4info:
            return []
        row = table and p4r.TableEntry(table_id=SCHEMA.tables[table].preamble.id)
        queries = [p4r.Entity(table_entry=row)] if table else SCHEMA.queries()
        return [SCHEMA.decode(entity) for entity in self.switch.read(queries)]

    def _packet_out(self, message):
        for port in sorted(self.dead_ports):  # a new pipeline would find these by its probes
            self._event(EventKind.PORT_DOWN, port)
        self._process(EMBEDDED.cpu_port, self.switch.packets.frame(message))

    def _event(self, kind, port):
        self._process(EMBEDDED.event_port, event_frame(kind, port=port))

    def _process(self, port, frame):
        for out, sent in self.switch.process(port, frame) if self.switch.p4info else ():
            if out == EMBEDDED.cpu_port:
                packet = self.switch.packets.packet_in(sent)
                self.arbiter.send(p4r.StreamMessageResponse(packet=packet))
            else:
                self.on_sent(out, sent)
