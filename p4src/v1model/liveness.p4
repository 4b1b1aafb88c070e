/*
 * Link failure detection in the data plane, with no help from the controller.
 *
 * On each timer tick the switch sends a probe to every neighbouring switch. A port is dead in any
 * of three cases, each of which has a register with one bit for each port:
 *
 *   no_carrier_ports   the platform has reported loss of carrier
 *   silent_ports       no probe has arrived for two whole periods
 *   deaf_ports         the neighbour's probes say that it is not receiving ours
 *
 * A neighbour that runs no P4 sends this switch's own probes back, which tests both directions.
 *
 * Forwarding reads their union, `dead_ports`. At each change the controller gets a link report.
 */
#ifndef TREADLE_LIVENESS_P4
#define TREADLE_LIVENESS_P4

#include "losses.p4"
#include "packet.p4"

#define PORT_BIT(port) ((port_set_t)1 << (bit<8>)(port))

@name(".dead_ports")       register<port_set_t>(1) dead_ports;
@name(".no_carrier_ports") register<port_set_t>(1) no_carrier_ports;
@name(".silent_ports")     register<port_set_t>(1) silent_ports;
@name(".deaf_ports")       register<port_set_t>(1) deaf_ports;

control LivenessIngress(inout headers_t hdr, inout metadata_t meta,
                        inout standard_metadata_t standard) {
    @name(".heard_ports")  register<port_set_t>(1) heard_ports;  // got a probe in this period
    @name(".quiet_ports")  register<port_set_t>(1) quiet_ports;  // got none in the last period
    @name(".current_seed") register<bit<32>>(1) current_seed;
    @name(".pauses")       counter(512, CounterType.packets) pauses;

    port_set_t probed = 0;
    port_set_t no_carrier;
    port_set_t silent;
    port_set_t deaf;
    port_set_t heard;

    // Multicasts the tick to the ports in `ports`. Egress turns each copy into a probe.
    @name(".send_probes")
    action send_probes(port_set_t ports, bit<16> group) {
        probed = ports;
        standard.mcast_grp = group;
        standard.priority = QUEUE_CONTROL;
        meta.drop_reason = DropReason.NONE;
    }

    @name(".probing")
    table probing {
        actions = { send_probes; NoAction; }
        default_action = NoAction();
    }

    action end_period() {
        port_set_t quiet;
        quiet_ports.read(quiet, 0);
        silent = probed & ~heard & quiet;
        deaf = deaf & probed;
        quiet_ports.write(0, probed & ~heard);
        heard_ports.write(0, 0);
    }

    action hear_probe() {
        port_set_t port = PORT_BIT(standard.ingress_port);
        heard_ports.write(0, heard | port);
        silent = silent & ~port;
        deaf = hdr.probe.hears_you == 1 ? deaf & ~port : deaf | port;
    }

    apply {
        EventKind kind = hdr.event.kind;
        // A probe must come from a switch, and any other event from an internal port.
        if (meta.in_role != (kind == EventKind.PROBE ? Role.SWITCH : Role.NONE)) {
            meta.drop_reason = DropReason.FORGED;
            return;
        }
        meta.drop_reason = DropReason.ABSORBED;

        // A target with no timer gets its ticks from a seed: a packet from the controller that
        // recirculates through PORT_PACER forever. A restarted controller sends a new seed, and the
        // old one is then dropped, because its sequence number no longer matches.
        if (kind == EventKind.SEED) {
            if (standard.ingress_port == PORT_CPU) {
                current_seed.write(0, hdr.event.sequence);
            }
            bit<32> seed;
            current_seed.read(seed, 0);
            if (seed == hdr.event.sequence) {
                kind = EventKind.TICK;
            }
        }

        no_carrier_ports.read(no_carrier, 0);
        silent_ports.read(silent, 0);
        deaf_ports.read(deaf, 0);
        heard_ports.read(heard, 0);
        port_set_t had_no_carrier = no_carrier;
        port_set_t was_cut_off = silent | deaf;

        if (kind == EventKind.TICK) {
            probing.apply();
            end_period();
        } else if (kind == EventKind.PROBE) {
            hear_probe();
        } else if (kind == EventKind.PORT_DOWN) {
            no_carrier = no_carrier | PORT_BIT(hdr.event.port);
        } else if (kind == EventKind.PORT_UP) {
            no_carrier = no_carrier & ~PORT_BIT(hdr.event.port);
        } else if (kind == EventKind.QUEUE_DROP) {
            meta.drop_reason = DropReason.QUEUE_FULL;
        } else if (kind == EventKind.RECEIVE_DROP) {
            Discards.apply(hdr);
        } else if (kind == EventKind.PAUSE) {
            pauses.count((bit<32>)hdr.event.port[8:0]);
        }

        no_carrier_ports.write(0, no_carrier);
        silent_ports.write(0, silent);
        deaf_ports.write(0, deaf);
        dead_ports.write(0, no_carrier | silent | deaf);
        if (kind == EventKind.LINK_QUERY || no_carrier != had_no_carrier
                || (silent | deaf) != was_cut_off) {
            clone(CloneType.I2E, SESSION_CPU);
        } else if (kind == EventKind.PROBE && hdr.ethernet.source != REFLECTED_MAC) {
            Losses.apply(hdr, meta, standard);
        }
    }
}

// Rewrites the copies that ingress made of an event, according to where each is going.
control LivenessEgress(inout headers_t hdr, inout metadata_t meta,
                       inout standard_metadata_t standard) {
    port_set_t silent;

    action become_link_report() {
        port_set_t deaf;
        deaf_ports.read(deaf, 0);
        hdr.packet_out.setInvalid();
        hdr.probe.setInvalid();
        hdr.event.kind = EventKind.LINK_REPORT;
        hdr.link_report.setValid();
        no_carrier_ports.read(hdr.link_report.no_carrier, 0);
        hdr.link_report.silent = silent | deaf;
    }

    action become_probe() {
        hdr.ethernet.destination = FABRIC_MAC;
        hdr.ethernet.source = FABRIC_MAC;
        hdr.event.kind = EventKind.PROBE;
        hdr.event.port = (bit<16>)standard.egress_port;
        hdr.probe = {
            node = meta.node,
            sent_packets = meta.out_sent_packets,
            hears_you = (bit<1>)(silent & PORT_BIT(standard.egress_port) == 0),
            reserved = 0
        };
    }

    apply {
        silent_ports.read(silent, 0);
        if (meta.loss_port != 0) {
            LossReport.apply(hdr, meta);
        } else if (standard.egress_port == PORT_CPU) {
            become_link_report();
        } else if (standard.egress_port == PORT_PACER) {
            recirculate_preserving_field_list(KEEP_NOTHING);
        } else if (meta.out_role != Role.HOST) {  // a host gets only the answers of bonds.p4
            become_probe();
        }
    }
}

#endif
