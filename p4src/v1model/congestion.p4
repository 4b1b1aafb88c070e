/*
 * Congestion: isolate the flows that cause it, and mark those alone (ICI).
 *
 *            ingress: isolation.p4                      egress: queues.p4, marking.p4
 *   packet -> heavy or isolated? -> data queue -------> LOAD: what counts as heavy now ---+
 *                  |             \-> congesting queue -> PROGRESS: what has left; mark ---+
 *                  +-> ISOLATE, to the upstream switch                                    |
 *             ^------------------------ a clone that recirculates ------------------------+
 *
 * Ingress and egress share no register, as on Tofino. With no table entries, all of this is off.
 *
 * Any stage can make its packets a flow, as multicast does: in ingress it sets meta.is_flow and
 * meta.flow_hash, and after CongestionEgress it copies meta.marked into its own header.
 */
#ifndef TREADLE_CONGESTION_P4
#define TREADLE_CONGESTION_P4

#include "isolation.p4"
#include "marking.p4"
#include "packet.p4"
#include "queues.p4"

control CongestionIngress(in headers_t hdr, inout metadata_t meta,
                          inout standard_metadata_t standard) {
    apply {
        if (meta.drop_reason != DropReason.NONE || standard.priority != QUEUE_DATA) {
            return;
        }
        // A neighbour may only ask for isolation. Other messages come from our own egress.
        if (hdr.isolation.isValid() && standard.instance_type != INSTANCE_RECIRCULATED
                && (meta.in_role != Role.SWITCH || hdr.isolation.kind != IsolationKind.ISOLATE)) {
            meta.drop_reason = DropReason.FORGED;
        } else if (hdr.ipv4.isValid() && hdr.ipv4.dscp == DSCP_FEEDBACK
                   && standard.packet_length <= FEEDBACK_MAX_BYTES) {
            standard.priority = QUEUE_CONTROL;
        } else {
            Isolation.apply(hdr, meta, standard);
        }
    }
}

// Turns a clone into a message, and sends it round to ingress.
control Notices(inout headers_t hdr, inout metadata_t meta, in standard_metadata_t standard) {
    apply {
        hdr.ethernet = { FABRIC_MAC, FABRIC_MAC, ETHERTYPE_ISOLATION };
        hdr.isolation = {
            kind = (IsolationKind)meta.notice_kind, reserved = 0, filling = meta.notice_filling,
            port = (bit<16>)meta.notice_port, value = meta.notice_value
        };
        meta.notice_time = (bit<32>)standard.egress_global_timestamp;
        recirculate_preserving_field_list(KEEP_TIME);
    }
}

control CongestionEgress(inout headers_t hdr, inout metadata_t meta,
                         in standard_metadata_t standard) {
    apply {
        Trend trend;
        Queues.apply(hdr, meta, standard, trend);
        if (meta.is_flow && standard.deq_qdepth != 0) {
            Marking.apply(meta, standard, trend);
            if (meta.marked && hdr.ipv4.isValid() && hdr.ipv4.ecn != ECN_NOT_CAPABLE) {
                hdr.ipv4.ecn = ECN_CONGESTED;
            }
        } else if (hdr.isolation.isValid()) {
            truncate(ISOLATION_MESSAGE_BYTES);
        }
    }
}

#endif
