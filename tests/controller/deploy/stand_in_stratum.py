"""Stands in for Stratum: a P4Runtime server that keeps its entries, and forwards nothing."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc

from treadle_controller.entries import TableEntry
from treadle_controller.protocols.p4runtime.schema import Schema
from treadle_core.p4runtime import gnmi, gnmi_grpc, p4r, p4r_grpc


class Interfaces(gnmi_grpc.gNMIServicer):
    """gNMI, with the device port of each interface that is `up` or not."""

    def __init__(self):
        self.devices, self.up, self._subscribers = {"1/0": 132, "2/0": 140}, {}, []

    def set_up(self, name, up):
        self.up[name] = up
        for each in self._subscribers:
            each.put(name)

    def Get(self, request, _):
        assert request.path[0].elem[-1].name == "ifindex"
        found = (_leaf(n, "ifindex", uint_val=device) for n, device in self.devices.items())
        return gnmi.GetResponse(notification=found)

    def Subscribe(self, requests, context):
        names = [each.path.elem[1].key["name"] for each in next(requests).subscribe.subscription]
        self._subscribers.append(changes := queue.Queue())
        context.add_callback(lambda: changes.put(None))
        yield from map(self._status, names)
        yield gnmi.SubscribeResponse(sync_response=True)
        yield from map(self._status, iter(changes.get, None))

    def _status(self, name):
        status = "UP" if self.up.get(name, True) else "DOWN"
        return gnmi.SubscribeResponse(update=_leaf(name, "oper-status", string_val=status))


def _leaf(interface, name, **value):
    steps = [{"name": each} for each in ("interfaces", "interface", "state", name)]
    steps[1]["key"] = {"name": interface}
    return gnmi.Notification(update=[{"path": {"elem": steps}, "val": value}])


class StandIn(p4r_grpc.P4RuntimeServicer):
    def __init__(self):
        self.config, self.entries, self.loads = None, {}, 0
        self.interfaces, self.packets = Interfaces(), []
        self._server = grpc.server(ThreadPoolExecutor(8))
        gnmi_grpc.add_gNMIServicer_to_server(self.interfaces, self._server)
        p4r_grpc.add_P4RuntimeServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def rows(self, table):
        """Return a table's entries, each as its keys and parameters."""
        held = (item for item, _ in [*self.entries.values()] if isinstance(item, TableEntry))
        return [dict((item.match or ()) + item.params) for item in held if item.table == table]

    def StreamChannel(self, requests, _):
        for request in requests:
            if request.HasField("arbitration"):
                yield p4r.StreamMessageResponse(arbitration=request.arbitration)
            else:
                self.packets.append(request.packet.payload)

    def GetForwardingPipelineConfig(self, _, context):
        self._require_pipeline(context)
        return p4r.GetForwardingPipelineConfigResponse(config=self.config)

    def SetForwardingPipelineConfig(self, request, _):
        if request.action == request.VERIFY_AND_COMMIT:
            self.config, self.entries, self.loads = request.config, {}, self.loads + 1
            self._schema = Schema(request.config.p4info)
        return p4r.SetForwardingPipelineConfigResponse()

    def Read(self, request, context):
        self._require_pipeline(context)
        wanted = {_kind(query) for query in request.entities}
        yield p4r.ReadResponse(entities=[e for _, e in self.entries.values() if _kind(e) in wanted])

    def Write(self, request, context):
        for update in request.updates:
            entity = p4r.Entity.FromString(update.entity.SerializeToString())
            key = _key(entity)
            if not entity.table_entry.is_default_action and (key in self.entries) == (
                update.type == update.INSERT
            ):
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"cannot apply {update}")
            self.entries.pop(key, None)
            is_reset = entity.HasField("table_entry") and not entity.table_entry.HasField("action")
            if update.type != update.DELETE and not is_reset:
                self.entries[key] = self._schema.decode(entity), entity
        return p4r.WriteResponse()

    def _require_pipeline(self, context):
        if not self.config:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "no pipeline")


def _kind(entity):
    engine, row = entity.packet_replication_engine_entry, entity.table_entry
    return (
        entity.WhichOneof("entity"),
        engine.WhichOneof("type"),
        row.table_id,
        row.is_default_action,
    )


def _key(entity):
    engine, row = entity.packet_replication_engine_entry, entity.table_entry
    ids = engine.multicast_group_entry.multicast_group_id, engine.clone_session_entry.session_id
    return *_kind(entity), *ids, row.priority, *sorted(m.SerializeToString() for m in row.match)
