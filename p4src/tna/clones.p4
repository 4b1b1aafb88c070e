/*
 * Requests clones (mirrored packets), for congestion notices and telemetry reports. Ingress and
 * egress can each clone a packet only once. If both kinds are wanted the notice wins, because it
 * affects forwarding and a report does not.
 */
#ifndef TREADLE_TNA_CLONES_P4
#define TREADLE_TNA_CLONES_P4

#include "packet.p4"

control IngressClone(inout ingress_metadata_t meta,
                     inout ingress_intrinsic_metadata_for_deparser_t deparse,
                     in bit<8> asks_upstream, in bit<8> reports_drop, in bit<1> has_stack) {
    apply {
        if (asks_upstream == 1) {
            deparse.mirror_type = MIRROR_NOTICE;
            meta.session = SESSION_NOTICES;
            meta.clone_origin = Origin.NOTICE_CLONE;
            meta.notice_kind = IsolationKind.ISOLATE;
            meta.notice_filling = 1;
        } else if (reports_drop == 1) {
            deparse.mirror_type = MIRROR_DROP;
            meta.session = SESSION_REPORTS;
            meta.clone_origin = Origin.DROP_CLONE;
        } else if (has_stack == 1) {
            deparse.mirror_type = MIRROR_REPORT;
            meta.session = SESSION_REPORTS;
            meta.clone_origin = Origin.STACK_CLONE;
        }
    }
}

control EgressClone(inout egress_metadata_t meta,
                    inout egress_intrinsic_metadata_for_deparser_t deparse, in bit<8> is_sample) {
    @hidden action notify() {
        deparse.mirror_type = MIRROR_NOTICE;
        meta.session = SESSION_NOTICES;
        meta.clone_origin = Origin.NOTICE_CLONE;
    }

    @hidden action report(Origin origin) {
        deparse.mirror_type = MIRROR_REPORT;
        meta.session = SESSION_REPORTS;
        meta.clone_origin = origin;
    }

    @hidden table reasons {
        key = {
            (bit<8>)meta.notice_kind : ternary @name("notice");
            meta.bridge.is_sink      : ternary;
            is_sample                : ternary;
        }
        actions = { notify; report; NoAction; }
        const default_action = notify();
        const entries = {
            (0, 0, 0): NoAction();
            (0, 1, 0): report(Origin.HOP_CLONE);
            (0, 0, 1): report(Origin.SAMPLE_CLONE);
            (0, 1, 1): report(Origin.SAMPLED_HOP_CLONE);
        }
    }

    apply { reasons.apply(); }
}

const bit<16> REPORT_HOP_BITS = INT_PORTS | INT_LATENCY | INT_QUEUE | INT_INGRESS_TIME;

// Gives a clone an Ethernet header, so that ingress can parse it after the home loop recirculates
// it.
control FrameClone(inout egress_headers_t hdr, in egress_metadata_t meta) {
    @hidden action become_notice() {
        hdr.ethernet = { FABRIC_MAC, FABRIC_MAC, ETHERTYPE_ISOLATION };
    }

    @hidden action become_report(bit<16> metadata_bits, bit<8> metadata_words, bit<1> dropped,
                                 bit<1> congested, bit<1> tracked) {
        hdr.ethernet = { FABRIC_MAC, FABRIC_MAC, ETHERTYPE_UNSENT_REPORT };
        hdr.report = {
            type = 1 /* INT */, inner_type = 3 /* Ethernet */, words = 0,
            metadata_words = metadata_words, dropped = dropped, congested = congested,
            tracked = tracked, intermediate = 0, reserved = 0, metadata_bits = metadata_bits,
            domain = INT_DOMAIN, domain_bits = 0, domain_status = 0
        };
    }

    @hidden action become_drop_report() {
        become_report(INT_PORTS | REPORT_DROP, 2, 1, 0, 0);
        hdr.int_ports.egress = REPORT_NO_PORT;
        hdr.drop_cause.queue = 0;
        hdr.drop_padding = { 0 };
    }

    // The clone has a hop's metadata. A drop's reason and padding take the place of its depth.
    @hidden action become_full_queue_report() {
        become_report(INT_PORTS | REPORT_DROP, 2, 1, 0, 0);
        hdr.int_latency.setInvalid();
        hdr.int_ingress_time.setInvalid();
        hdr.int_queue.depth = (bit<8>)DropReason.QUEUE_FULL ++ 16w0;
    }

    @hidden table clones {
        key = { meta.clone.origin : ternary; }
        actions = {
            become_notice; become_report; become_drop_report; become_full_queue_report; NoAction;
        }
        const default_action = become_notice();
        const entries = {
            Origin.STACK_CLONE:       become_report(INT_INGRESS_TIME, 2, 0, 0, 1);
            Origin.HOP_CLONE:         become_report(REPORT_HOP_BITS, 5, 0, 0, 1);
            Origin.SAMPLE_CLONE:      become_report(REPORT_HOP_BITS, 5, 0, 1, 0);
            Origin.SAMPLED_HOP_CLONE: become_report(REPORT_HOP_BITS, 5, 0, 1, 1);
            Origin.DROP_CLONE:        become_drop_report();
            Origin.FULL_QUEUE_CLONE:  become_full_queue_report();
            Origin.TRIMMED_CLONE:     NoAction();  // it has its own Ethernet header
        }
    }

    apply { clones.apply(); }
}

#endif
