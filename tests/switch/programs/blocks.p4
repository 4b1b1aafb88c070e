// Empty blocks for the test programs. Include this after `headers_t` and `metadata_t`.

#define CONTROL(name) \
    control name(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard)

@noWarn("unused")
control NoChecksum(inout headers_t hdr, inout metadata_t meta) { apply {} }

control EmitAll(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}
