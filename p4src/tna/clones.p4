/*
 * Requests clones (mirrored packets), for congestion notices and telemetry reports. Ingress and
 * egress can each clone a packet only once. If both kinds are wanted the notice wins, because it
 * affects forwarding and a report does not.
 */
#ifndef TREADLE_TNA_CLONES_P4
#define TREADLE_TNA_CLONES_P4

#include "packet.p4"
#include "requests.p4"

control IngressClone(in ingress_headers_t hdr, inout ingress_metadata_t meta,
                     inout ingress_intrinsic_metadata_for_deparser_t deparse, in grounds_t grounds,
                     in bit<8> reports_drop, in bit<1> has_stack) {
    @hidden action ask(IsolationKind kind, bit<8> flags) {
        deparse.mirror_type = MIRROR_NOTICE;
        meta.session = SESSION_NOTICES;
        meta.clone_origin = Origin.NOTICE_CLONE;
        meta.notice_kind = kind;
        meta.notice_flags = flags;
    }

    @hidden action report(MirrorType_t mirror_type, Origin origin) {
        deparse.mirror_type = mirror_type;
        meta.session = SESSION_REPORTS;
        meta.clone_origin = origin;
    }

#define SLOW_IF(slot, requested, flags, excess)                               \
    (IN_CONGESTING, Role.SWITCH, _, _, slot, requested, flags, excess, _, _): \
        ask(IsolationKind.ISOLATE, SLOWS_SENDER);                             \
    (IN_CONGESTING, Role.HOST, 1, _, slot, requested, flags, excess, _, _):   \
        ask(IsolationKind.SLOW_SENDER, SLOWS_SENDER);

    @hidden table reasons {
        key = {
            hdr.bridge.queue           : ternary;
            meta.in_role               : ternary;
            grounds.is_roce            : ternary;
            meta.arrival               : ternary;
            grounds.slot               : ternary;
            grounds.was_requested      : ternary;
            grounds.flags              : ternary;
            grounds.has_excess_backlog : ternary;
            reports_drop               : ternary;
            has_stack                  : ternary;
        }
        actions = { ask; report; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            SLOW_IF(ANY_NEW, 1, _, _)
            SLOW_IF(ANY_NEW, _, HAS(IS_SURGING), _)
            SLOW_IF(ANY_NEW, _, LACKS(IS_MOVING), 1)
            SLOW_IF(Slot.NEW_AND_LONG, _, LACKS(IS_DRAINING), 1)
            (IN_CONGESTING, Role.SWITCH, _, Arrival.DATA, ANY_NEW, _, HAS(IS_LONG), _, _, _):
                ask(IsolationKind.ISOLATE, IS_LONG);
            (_, _, _, _, _, _, _, _, 1, _): report(MIRROR_DROP, Origin.DROP_CLONE);
            (_, _, _, _, _, _, _, _, _, 1): report(MIRROR_REPORT, Origin.STACK_CLONE);
        }
    }

    apply { reasons.apply(); }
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
