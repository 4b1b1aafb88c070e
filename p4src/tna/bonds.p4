/*
 * Answers a bonded host's probes (../common/bonds.p4), and finds whether its link is silent.
 *
 * A packet for the host may arrive in any pipe. So besides the answer, a copy of each probe goes to
 * every pipe's loop, and there records the time. A packet for the host compares that with the
 * clock. Ticks are not used, since on a chip they are far more frequent than a host's probes.
 */
#ifndef TREADLE_TNA_BONDS_P4
#define TREADLE_TNA_BONDS_P4

#include "../common/bonds.p4"
#include "packet.p4"

const int<32> BOND_SILENCE = (int<32>)(BOND_SILENCE_NS >> 16);  // in the unit of meta.coarse_time

struct bond_link_t {
    bit<32> heard_at;
    bit<32> status;
}

@name(".bond_link_states") Register<bond_link_t, number_t>(256) bond_link_states;

control SilentBonds(in ingress_metadata_t meta, inout bit<1> is_silent) {
    // A silence is recorded, or the last probe would seem recent again as the clock wraps.
    RegisterAction<bond_link_t, number_t, bit<32>>(bond_link_states) check = {
        void apply(inout bond_link_t held, out bit<32> after) {
            if (held.status == BOND_LINK_HEARD
                    && (int<32>)meta.coarse_time - (int<32>)held.heard_at > BOND_SILENCE) {
                held.status = BOND_LINK_SILENT;
            }
            after = held.status;
        }
    };

    @name(".check_bond_link")
    action check_link(number_t port) {
        is_silent = (bit<1>)check.execute(port);
    }

    @name(".bond_links")
    table bond_links {
        key = { meta.destination : exact @name("destination"); }
        actions = { check_link; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 256;
    }

    apply { bond_links.apply(); }
}

// Takes the copy of a probe that has come round a pipe's loop.
control BondProbeCopies(in ingress_headers_t hdr, in ingress_metadata_t meta) {
    RegisterAction<bond_link_t, number_t, bit<32>>(bond_link_states) set_heard = {
        void apply(inout bond_link_t held) {
            held.heard_at = meta.coarse_time;
            held.status = BOND_LINK_HEARD;
        }
    };
    RegisterAction<bond_link_t, number_t, bit<32>>(bond_link_states) set_silent = {
        void apply(inout bond_link_t held) { held.status = BOND_LINK_SILENT; }
    };

    @hidden action note_heard() { set_heard.execute(hdr.event.port); }
    @hidden action note_deaf()  { set_silent.execute(hdr.event.port); }

    @hidden table copies {
        key = {
            hdr.event.kind      : ternary;
            hdr.bridge.in_port  : ternary;
            hdr.probe.hears_you : ternary;
        }
        actions = { note_heard; note_deaf; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (EventKind.PROBE, ANY_LOOP, 1): note_heard();
            (EventKind.PROBE, ANY_LOOP, 0): note_deaf();
        }
    }

    apply { copies.apply(); }
}

// Keeps a bit for each of the switch's first 32 links to other switches. A link event writes one.
// For a probe from a bond's port, `uplinks` are those that routes use, and `dead` is the register.
control Uplinks(in ingress_headers_t hdr, inout bit<1> is_bond, inout bit<32> uplinks,
                inout bit<32> dead) {
    @name(".name_uplink")
    action name_uplink(bit<32> mask) {
        uplinks = mask;
    }

    @name(".uplink_bits")
    table uplink_bits {
        key = { hdr.event.port : exact @name("port"); }
        actions = { name_uplink; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 32;
    }

    @name(".answer_bond")
    action name_uplinks(bit<32> mask) {
        uplinks = mask;
        is_bond = 1;
    }

    @name(".bond_ports")
    table bond_ports {
        key = { hdr.bridge.in_port : exact @name("port"); }
        actions = { name_uplinks; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 256;
    }

    @name(".dead_uplinks") Register<bit<32>, bit<1>>(1) dead_uplinks;
    RegisterAction<bit<32>, bit<1>, bit<32>>(dead_uplinks) add = {
        void apply(inout bit<32> held) { held = held | uplinks; }
    };
    RegisterAction<bit<32>, bit<1>, bit<32>>(dead_uplinks) remove = {
        void apply(inout bit<32> held) { held = held & ~uplinks; }
    };
    RegisterAction<bit<32>, bit<1>, bit<32>>(dead_uplinks) read = {
        void apply(inout bit<32> held, out bit<32> before) { before = held; }
    };

    @hidden action note_down()    { add.execute(0); }
    @hidden action note_up()      { remove.execute(0); }
    @hidden action read_uplinks() { dead = read.execute(0); }

    @hidden table uplink_events {
        key = {
            hdr.event.kind     : ternary;
            hdr.bridge.in_port : ternary;
        }
        actions = { note_down; note_up; read_uplinks; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (EventKind.PORT_DOWN, ANY_LOOP): note_down();
            (EventKind.PORT_UP, ANY_LOOP):   note_up();
            (EventKind.PROBE, _):            read_uplinks();
        }
    }

    apply {
        if (hdr.probe.isValid()) {
            bond_ports.apply();
        } else {
            uplink_bits.apply();
        }
        uplink_events.apply();
    }
}

control BondAnswer(inout ingress_headers_t hdr, inout ingress_metadata_t meta, in bit<32> uplinks,
                   in bit<32> dead) {
    @hidden action answer() {
        hdr.ethernet.destination = hdr.ethernet.source;
        hdr.ethernet.source = FABRIC_MAC;
        hdr.event.queue = 0;
        hdr.event.port = hdr.bridge.in_port;
        hdr.event.sequence = uplinks & ~dead;
        meta.port = hdr.bridge.in_port;
        meta.group = GROUP_PIPES;
    }

    apply { answer(); }
}

#endif
