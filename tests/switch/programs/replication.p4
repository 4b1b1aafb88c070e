// Multicast, clones, resubmission, recirculation and truncation, in any mixture that a request's
// bits ask for. Egress writes down the metadata that each copy has.
#include <core.p4>
#include <v1model.p4>

header request_t {
    bit<1> clone_in; bit<1> resubmit; bit<1> clone_out; bit<1> recirculate;
    bit<1> truncate_in; bit<1> truncate_out; bit<1> drop_in; bit<1> drop_out;
    bit<2> group; bit<2> session; bit<2> priority; bit<2> port;
    bit<8> edits;
}
header extra_t { bit<16> value; }
header report_t {
    bit<7> instance_type; bit<9> ingress_port; bit<16> rid; bit<16> length_in; bit<16> length_out;
    bit<8> kept; bit<8> kept_by_clones; bit<8> lost; bit<5> removed; bit<3> priority;
    bit<72> wide;
}
struct headers_t { request_t request; extra_t extra; extra_t added; report_t report; }
struct metadata_t {
    @field_list(1, 2) bit<8> kept;
    @field_list(1, 2) bit<72> wide;
    @field_list(1, 2) bit<1> resubmitted;
    @field_list(1, 2) bit<1> recirculated;
    @field_list(2) bit<8> kept_by_clones;
    bit<8> lost;
    bit<16> length_in;
}

#include "blocks.p4"

const bit<32> NORMAL = 0;
const bit<32> EGRESS_CLONE = 2;

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t standard) {
    state start { packet.extract(hdr.request); packet.extract(hdr.extra); transition accept; }
}

CONTROL(In) {
    apply {
        meta.kept = meta.kept + 1;
        meta.kept_by_clones = meta.kept_by_clones + 1;
        meta.lost = meta.lost + 1 + (bit<8>) standard.instance_type;
        meta.wide = meta.wide << 30 | (bit<72>) hdr.extra.value;
        meta.length_in = (bit<16>) standard.packet_length;
        hdr.request.edits = hdr.request.edits + 1;
        standard.egress_spec = (bit<9>) hdr.request.port;
        standard.mcast_grp = (bit<16>) hdr.request.group;
        standard.priority = (bit<3>) hdr.request.priority;
        if (hdr.request.edits[1:1] == 1) { hdr.extra.setInvalid(); }
        if (hdr.request.edits[2:2] == 1) { hdr.added = { 0xadde }; }
        if (hdr.request.clone_in == 1) {
            clone_preserving_field_list(CloneType.I2E, (bit<32>) hdr.request.session + 1, 2);
        }
        if (hdr.request.resubmit == 1 && meta.resubmitted == 0) {
            meta.resubmitted = 1;
            resubmit_preserving_field_list(1);
        }
        if (hdr.request.truncate_in == 1) { truncate(40); }
        if (hdr.request.drop_in == 1) { mark_to_drop(standard); }
    }
}

CONTROL(Out) {
    apply {
        hdr.report = {
            (bit<7>) standard.instance_type, standard.ingress_port, standard.egress_rid,
            meta.length_in, (bit<16>) standard.packet_length,
            meta.kept, meta.kept_by_clones, meta.lost, 0, standard.priority, meta.wide
        };
        // A unicast packet can still read a header that ingress removed.
        if (standard.instance_type == NORMAL) { hdr.report.removed = hdr.extra.value[4:0]; }
        if (hdr.request.clone_out == 1 && standard.instance_type != EGRESS_CLONE) {
            clone_preserving_field_list(CloneType.E2E, (bit<32>) hdr.request.session + 1, 2);
        }
        if (hdr.request.recirculate == 1 && meta.recirculated == 0 && standard.egress_port == 1) {
            meta.recirculated = 1;
            recirculate_preserving_field_list(1);
        }
        if (hdr.request.truncate_out == 1) { truncate(33); }
        if (hdr.request.drop_out == 1 && standard.egress_port == 2) { mark_to_drop(standard); }
    }
}

V1Switch(Parse(), NoChecksum(), In(), Out(), NoChecksum(), EmitAll()) main;
