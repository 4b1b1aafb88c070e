"""A bare P4Runtime client, which hides none of the server's answers."""

import queue

import grpc

from treadle_core.p4runtime import p4r, p4r_grpc

TIMEOUT_S = 120
Set = p4r.SetForwardingPipelineConfigRequest


class Client:
    def __init__(self, address, credentials=None):
        options = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.enable_http_proxy", 0)]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.stub = p4r_grpc.P4RuntimeStub(self.channel)
        self.election_id = None
        self._requests = queue.SimpleQueue()
        self._stream = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._requests.put(None)
        self.channel.close()

    def send(self, **update):
        if self._stream is None:
            requests = iter(self._requests.get, None)
            self._stream = self.stub.StreamChannel(requests, TIMEOUT_S, wait_for_ready=True)
        self._requests.put(p4r.StreamMessageRequest(**update))

    def receive(self):
        return next(self._stream)

    def arbitrate(self, election_id, **fields):
        """Return the status code of the answer."""
        self.election_id = p4r.Uint128(low=election_id)
        self.send(arbitration=p4r.MasterArbitrationUpdate(election_id=self.election_id, **fields))
        return self.receive().arbitration.status.code

    def load(self, program, p4info, action=Set.VERIFY_AND_COMMIT, **fields):
        config = p4r.ForwardingPipelineConfig(p4_device_config=program, p4info=p4info, **fields)
        self.set_pipeline(action, config=config)

    def set_pipeline(self, action, **fields):
        request = Set(election_id=self.election_id, action=action, **fields)
        self.stub.SetForwardingPipelineConfig(request, TIMEOUT_S)

    def write(self, updates, **fields):
        request = p4r.WriteRequest(election_id=self.election_id, updates=updates, **fields)
        self.stub.Write(request, TIMEOUT_S)

    def read(self, entities):
        replies = self.stub.Read(p4r.ReadRequest(entities=entities), TIMEOUT_S)
        return [entity for reply in replies for entity in reply.entities]
