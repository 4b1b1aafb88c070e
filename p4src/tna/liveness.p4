/*
 * Link failure detection in the data plane. The timer is a recirculating packet, because P4Runtime
 * cannot set up Tofino's packet generator. packet.p4 explains the loops.
 *
 *   SEED   recirculates through the home loop forever. Once a period, it is multicast as TICKs.
 *   TICK   is one for each link, and goes through the loop of the pipe in which that link's probes
 *          arrive. It counts one more period without a probe, and is then replicated into:
 *            a PROBE, to the neighbour
 *            a PORT_UP or PORT_DOWN, to repair.p4 in every pipe
 *
 * A port is dead when no probe has arrived for two whole periods, or when the neighbour's probes
 * say that it is not receiving ours. The controller may also declare a port down or up, which holds
 * until the next tick. Each seed or link query from the controller starts a new seed, and the old
 * one is dropped.
 *
 * Where the packet generator has been set up, it sends a TICK of its own as soon as a port loses
 * its carrier. That one makes the link silent at once, so it is dead until a probe arrives again.
 */
#ifndef TREADLE_TNA_LIVENESS_P4
#define TREADLE_TNA_LIVENESS_P4

#include "losses.p4"
#include "packet.p4"
#include "probes.p4"
#ifdef WITH_SITE
#include "bonds.p4"
#include "standbys.p4"
#endif

// A probe resets its link's state to LINK_HEARD, or to LINK_DEAF if it says that our probes are not
// arriving. Each tick then adds 1, up to TICKS_TO_SILENCE.
const bit<8> LINK_HEARD       = 0;
const bit<8> LINK_DEAF        = 8;
const bit<8> TICKS_TO_SILENCE = 3;
const bit<8> LINK_SILENT      = LINK_HEARD + TICKS_TO_SILENCE;
const bit<8> LINK_DEAF_SILENT = LINK_DEAF + TICKS_TO_SILENCE;

// The `queue` of the generator's tick. The generator's header, which has the device port, takes the
// place of that frame's destination address.
const bit<8> NO_CARRIER = 2;

struct seed_t {
    bit<32> sequence;
    bit<32> period;  // the period of the seed's last pass, as its last nanosecond; never 0
}

control LivenessIngress(inout ingress_headers_t hdr, inout ingress_metadata_t meta,
                        in ingress_intrinsic_metadata_from_parser_t parsed) {
    bit<32> period;
    bit<32> last_period;
    bit<8>  link;
    bit<8>  has_new_losses;
#ifdef WITH_SITE
    bit<1>  is_bond;
    bit<32> uplinks;
    bit<32> dead_uplinks;
#endif

    @name(".current_seed") Register<seed_t, bit<1>>(1) current_seed;
    RegisterAction<seed_t, bit<1>, bit<32>>(current_seed) renew = {
        void apply(inout seed_t held, out bit<32> sequence) {
            held.sequence = held.sequence + 1;
            held.period = period;
            sequence = held.sequence;
        }
    };
    RegisterAction<seed_t, bit<1>, bit<32>>(current_seed) check_seed = {
        void apply(inout seed_t held, out bit<32> before) {
            before = 0;
            if (held.sequence == hdr.event.sequence) {
                before = held.period;
                held.period = period;
            }
        }
    };

    @name(".links") Register<bit<8>, number_t>(256) links;
    RegisterAction<bit<8>, number_t, bit<8>>(links) set_heard = {
        void apply(inout bit<8> held) { held = LINK_HEARD; }
    };
    RegisterAction<bit<8>, number_t, bit<8>>(links) set_deaf = {
        void apply(inout bit<8> held) { held = LINK_DEAF; }
    };
    RegisterAction<bit<8>, number_t, bit<8>>(links) count_tick = {
        void apply(inout bit<8> held, out bit<8> after) {
            if (held != LINK_SILENT && held != LINK_DEAF_SILENT) {
                held = held + 1;
            }
            after = held;
        }
    };
    RegisterAction<bit<8>, number_t, bit<8>>(links) set_silent = {
        void apply(inout bit<8> held, out bit<8> after) { held = LINK_SILENT; after = held; }
    };

    @name(".name_lost_link")
    action name_lost_link(number_t number) {
        hdr.event.port = number;
    }

    // Has the probed ports, and those with a standby. For any other, the tick stays that of port 0,
    // which leads nowhere.
    @name(".lost_carriers")
    table lost_carriers {
        key = { hdr.ethernet.destination[24:16] : exact @name("port"); }
        actions = { name_lost_link; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 256;
    }

    @name(".send_probes")
    action send_probes(bit<32> period_mask) {
        period = parsed.global_tstamp[31:0] | period_mask;
    }

    @name(".probing")
    table probing {
        actions = { send_probes; }
        default_action = send_probes(0xFFFFFFFF);  // no ticks until the controller sets a period
        size = 1;
    }

    @hidden action start_seed() {
        hdr.event.sequence = renew.execute(0);
    }

    @hidden action pass_seed() {
        last_period = check_seed.execute(0);
    }

    @hidden table seeds {
        key = {
            hdr.event.kind     : ternary;
            hdr.bridge.in_port : ternary;
        }
        actions = { start_seed; pass_seed; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (EventKind.SEED, PORT_CPU):       start_seed();
            (EventKind.LINK_QUERY, PORT_CPU): start_seed();
            (EventKind.SEED, PORT_HOME):      pass_seed();
        }
    }

    @hidden action note_heard() { set_heard.execute(hdr.bridge.in_port); }
    @hidden action note_deaf()  { set_deaf.execute(hdr.bridge.in_port); }

    @hidden table probes {
        key = {
            meta.in_role        : ternary;
            hdr.probe.hears_you : ternary;
        }
        actions = { note_heard; note_deaf; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (Role.SWITCH, 1): note_heard();
            (Role.SWITCH, 0): note_deaf();
        }
    }

    @hidden action age() {
        link = count_tick.execute(hdr.event.port);
    }

    @hidden action silence() {
        link = set_silent.execute(hdr.event.port);
        hdr.event.queue = 0;
    }

    @hidden table ticks {
        key = {
            hdr.event.kind     : ternary;
            hdr.bridge.in_port : ternary;
            hdr.event.queue    : ternary;
        }
        actions = { age; silence; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (EventKind.TICK, ANY_LOOP, NO_CARRIER): silence();
            (EventKind.TICK, ANY_LOOP, _):          age();
        }
    }

    // A seed with `queue` set to 1 has every link's state sent to the controller at the next tick.
    @hidden action launch() {
        hdr.event.kind = EventKind.SEED;
        hdr.event.queue = 1;
        meta.port = PORT_HOME;
    }

    // Nothing else uses a loop's detour queue, so a shaper there slows only the seed.
    @hidden action wait() {
        meta.port = PORT_HOME;
        hdr.bridge.queue = IN_DETOUR;
    }

    @hidden action tick() {
        hdr.event.kind = EventKind.TICK;
        meta.group = GROUP_PROBES;
    }

    @hidden action announce(EventKind kind, bit<1> hears_you) {
        hdr.event.kind = kind;
        hdr.bridge.hears_you = hears_you;
        meta.port = hdr.event.port;
        meta.group = GROUP_PIPES;
    }

    @hidden action to_all_pipes() {
        meta.group = GROUP_PIPES;
    }

    @hidden action record(bit<8> is_down) {
        meta.choice = Choice.LINK_EVENT;
        meta.primary = hdr.event.port;
        meta.backup = hdr.event.port;
        meta.is_down = is_down;
    }

    @hidden action drop(DropReason reason) {
        meta.drop_reason = reason;
    }

    @hidden table events {
        key = {
            hdr.event.kind     : ternary;
            meta.in_role       : ternary;
            hdr.bridge.in_port : ternary;
            last_period        : ternary;
            link               : ternary;
        }
        actions = { launch; tick; announce; to_all_pipes; record; drop; }
        const default_action = drop(DropReason.FORGED);
        const entries = {
            (EventKind.SEED, _, PORT_CPU, _, _):                launch();
            (EventKind.LINK_QUERY, _, PORT_CPU, _, _):          launch();
            (EventKind.SEED, _, PORT_HOME, 0, _):               drop(DropReason.ABSORBED);
            (EventKind.SEED, _, PORT_HOME, _, _):               tick();
            (EventKind.TICK, _, ANY_LOOP, _, LINK_SILENT):      announce(EventKind.PORT_DOWN, 0);
            (EventKind.TICK, _, ANY_LOOP, _, LINK_DEAF_SILENT): announce(EventKind.PORT_DOWN, 0);
            (EventKind.TICK, _, ANY_LOOP, _, 0 &&& LINK_DEAF):  announce(EventKind.PORT_UP, 1);
            (EventKind.TICK, _, ANY_LOOP, _, _):                announce(EventKind.PORT_DOWN, 1);
            (EventKind.PORT_DOWN, _, PORT_CPU, _, _):           to_all_pipes();
            (EventKind.PORT_UP, _, PORT_CPU, _, _):             to_all_pipes();
            (EventKind.PORT_DOWN, _, ANY_LOOP, _, _):           record(1);
            (EventKind.PORT_UP, _, ANY_LOOP, _, _):             record(0);
            (EventKind.PROBE, Role.SWITCH, _, _, _):            drop(DropReason.ABSORBED);
#ifdef WITH_SITE
            (EventKind.PROBE, _, ANY_LOOP, _, _):               drop(DropReason.ABSORBED);
#endif
        }
    }

    apply {
        probing.apply();
        if (hdr.event.queue == NO_CARRIER) {
            lost_carriers.apply();
        }
#ifdef WITH_SITE
        Uplinks.apply(hdr, is_bond, uplinks, dead_uplinks);
#endif
        seeds.apply();
        if (hdr.probe.isValid()) {
            probes.apply();
        } else {
            ticks.apply();
        }
        if (hdr.probe.isValid() && meta.in_role == Role.SWITCH && parsed.parser_err == 0) {
#ifdef WITH_TUNNELS
            if (hdr.ethernet.source[7:0] != REFLECTED_MAC[7:0]) {
                Losses.apply(hdr, has_new_losses);
            }
#else
            Losses.apply(hdr, has_new_losses);
#endif
        }
#ifdef WITH_SITE
        StandbyEvents.apply(hdr);
        BondProbeCopies.apply(hdr, meta);
#endif
        hdr.bridge.queue = IN_CONTROL;
        // A seed whose last pass was in this same period just recirculates.
        if (last_period == period) {
            wait();
#ifdef WITH_SITE
        } else if (is_bond == 1) {
            BondAnswer.apply(hdr, meta, uplinks, dead_uplinks);
#endif
        } else {
            events.apply();
        }
        if (has_new_losses == 1) {
            LossReport.apply(hdr, meta);
        }
    }
}

#endif
