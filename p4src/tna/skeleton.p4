/*
 * What the two skeletons share. They are no switch programs: they exist to be compiled, which shows
 * that Tofino can parse the headers in ../common/ and hold the state that each mechanism needs.
 */
#ifndef TREADLE_TNA_SKELETON_P4
#define TREADLE_TNA_SKELETON_P4

#include <core.p4>
#if __TARGET_TOFINO__ == 2
#include <t2na.p4>
#else
#include <tna.p4>
#endif

#include "../common/base.p4"
#include "../common/liveness.p4"
#include "../common/telemetry.p4"

struct nothing_t {}

// A switch in transit reads INT as far as its stack, and leaves that in the payload.
struct unicast_t {
    arp_h       arp;
    event_h     event;
    probe_h     probe;
    ipv4_h      ipv4;
    udp_h       udp;
    int_shim_h  int_shim;
    int_md_h    int_md;
    transport_h transport;
}

parser UnicastParser(packet_in packet, in bit<16> ether_type, out unicast_t hdr) {
    state start {
        transition select(ether_type) {
            ETHERTYPE_ARP:   arp;
            ETHERTYPE_EVENT: event;
            ETHERTYPE_IPV4:  ipv4;
            default:         accept;
        }
    }
    state arp {
        packet.extract(hdr.arp);
        transition accept;
    }
    state event {
        packet.extract(hdr.event);
        transition select(hdr.event.kind) {
            EventKind.PROBE: probe;
            default:         accept;
        }
    }
    state probe {
        packet.extract(hdr.probe);
        transition accept;
    }
    state ipv4 {
        packet.extract(hdr.ipv4);
        transition select(hdr.ipv4.header_words, hdr.ipv4.protocol) {
            (5, PROTOCOL_TCP): tcp;
            (5, PROTOCOL_UDP): udp;
            default:           accept;
        }
    }
    state tcp {
        packet.extract(hdr.transport);
        transition accept;
    }
    state udp {
        packet.extract(hdr.udp);
        transition select(hdr.udp.destination_port) {
            UDP_PORT_INT: telemetry;
            default:      accept;
        }
    }
    state telemetry {
        packet.extract(hdr.int_shim);
        packet.extract(hdr.int_md);
        transition accept;
    }
}

control Routes(inout unicast_t hdr, inout ingress_intrinsic_metadata_for_tm_t traffic) {
    action forward(PortId_t port) {
        traffic.ucast_egress_port = port;
    }
    table routes {
        key = { hdr.ipv4.destination : lpm; }
        actions = { forward; }
        size = 1024;
    }
    apply { routes.apply(); }
}

#endif
