/*
 * Answers a bonded host's probes (../common/bonds.p4), and finds whether its link is silent.
 *
 * No timer is needed. Each probe moves its port's deadline on, and a packet for the host compares
 * that with the clock. So the time to repair does not depend on the switch's own probe period.
 */
#ifndef TREADLE_BONDS_P4
#define TREADLE_BONDS_P4

#include "../common/bonds.p4"
#include "liveness.p4"
#include "packet.p4"

@name(".bond_link_states")    register<bit<32>>(256) bond_link_states;
@name(".bond_link_deadlines") register<bit<48>>(256) bond_link_deadlines;

control BondProbes(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    // `silence` is BOND_SILENCE_NS in this target's unit of time.
    @name(".answer_bond")
    action answer(port_set_t uplinks, bit<48> silence) {
        bit<32> port = (bit<32>)standard.ingress_port;
        bond_link_states.write(port, hdr.probe.hears_you == 1 ? BOND_LINK_HEARD : BOND_LINK_SILENT);
        bond_link_deadlines.write(port, standard.ingress_global_timestamp + silence);

        port_set_t dead;
        dead_ports.read(dead, 0);
        hdr.event.sequence = uplinks & ~dead != 0 ? 32w1 : 0;
        hdr.ethernet.destination = hdr.ethernet.source;
        hdr.ethernet.source = FABRIC_MAC;
        standard.egress_spec = standard.ingress_port;
        standard.priority = QUEUE_CONTROL;
    }

    @name(".refuse_probe")
    action refuse() {
        meta.drop_reason = DropReason.FORGED;
    }

    @name(".bond_ports")
    table bond_ports {
        key = { standard.ingress_port : exact @name("port"); }
        actions = { answer; @defaultonly refuse; }
        const default_action = refuse();
        size = 256;
    }

    apply { bond_ports.apply(); }
}

// Applied to a packet with a locator.
control SilentBonds(in headers_t hdr, in standard_metadata_t standard, out bool is_silent) {
    // A passed deadline is recorded, or it would seem to lie ahead again as the clock wraps.
    @name(".check_bond_link")
    action check_link(port_t port) {
        bit<32> state;
        bit<48> deadline;
        bond_link_states.read(state, (bit<32>)port);
        bond_link_deadlines.read(deadline, (bit<32>)port);
        bit<48> left = deadline - standard.ingress_global_timestamp;
        state = state == BOND_LINK_HEARD && left[47:47] == 1 ? BOND_LINK_SILENT : state;
        bond_link_states.write((bit<32>)port, state);
        is_silent = state == BOND_LINK_SILENT;
    }

    @name(".bond_links")
    table bond_links {
        key = { hdr.ethernet.destination[31:0] : exact @name("destination"); }
        actions = { check_link; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 256;
    }

    apply {
        is_silent = false;
        bond_links.apply();
    }
}

#endif
