/*
 * Finds the standby of a bonded host or a router, as in ../v1model/routing.p4, and whether its
 * usual port is dead. That must be known before routing, and the registers of repair.p4 come after
 * it. So link events write one more register of dead ports.
 *
 * The packet generator tells of a lost carrier (liveness.p4). A host's port gets no ticks, so the
 * controller sends PORT_UP when the carrier is back. bonds.p4 finds the links that are silent.
 */
#ifndef TREADLE_TNA_STANDBYS_P4
#define TREADLE_TNA_STANDBYS_P4

#include "packet.p4"

@name(".dead_usual_ports") Register<bit<8>, number_t>(256) dead_usual_ports;

control Standbys(in ingress_metadata_t meta, inout locator_t standby, inout bit<1> is_dead) {
    RegisterAction<bit<8>, number_t, bit<8>>(dead_usual_ports) read = {
        void apply(inout bit<8> held, out bit<8> before) { before = held; }
    };

    @name(".stand_by")
    action stand_by(number_t port, locator_t locator) {
        is_dead = (bit<1>)read.execute(port);
        standby = locator;
    }

    @name(".standbys")
    table standbys {
        key = { meta.destination : exact @name("destination"); }
        actions = { stand_by; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 1024;
    }

    apply { standbys.apply(); }
}

control StandbyEvents(in ingress_headers_t hdr) {
    RegisterAction<bit<8>, number_t, bit<8>>(dead_usual_ports) set_dead = {
        void apply(inout bit<8> held) { held = 1; }
    };
    RegisterAction<bit<8>, number_t, bit<8>>(dead_usual_ports) set_alive = {
        void apply(inout bit<8> held) { held = 0; }
    };

    @hidden action note_down() { set_dead.execute(hdr.event.port); }
    @hidden action note_up()   { set_alive.execute(hdr.event.port); }

    @hidden table link_events {
        key = {
            hdr.event.kind     : ternary;
            hdr.bridge.in_port : ternary;
        }
        actions = { note_down; note_up; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (EventKind.PORT_DOWN, ANY_LOOP): note_down();
            (EventKind.PORT_UP, ANY_LOOP):   note_up();
        }
    }

    apply { link_events.apply(); }
}

#endif
