/*
 * What ingress knows of each egress port's queues, from the notices that queues.p4 sends it.
 */
#ifndef TREADLE_TNA_PORT_STATE_P4
#define TREADLE_TNA_PORT_STATE_P4

#include "isolation_messages.p4"
#include "packet.p4"

// No packet is assumed to wait in a queue for longer than this: about a second.
const ticks_t MAX_QUEUE_DELAY = 1 << 26;
const bit<32> NO_BAR          = 0xFFFFFFFF;

// A value that expires.
struct lease_t {
    ticks_t until;
    bit<32> value;
}

// The state that egress's notices set for each port: its threshold, and the progress, flags and
// round of its congesting queue. A message writes them, and a data packet reads them.
control PortState(in ingress_headers_t hdr, in ingress_metadata_t meta, in Task task,
                  in ticks_t expiry, out bit<8> is_heavy, out ticks_t drained_to, out bit<8> flags,
                  out ticks_t round) {
    @name(".port_bars") Register<lease_t, number_t>(512, { 0, NO_BAR }) bars;
    RegisterAction<lease_t, number_t, bit<8>>(bars) write_bar = {
        void apply(inout lease_t held) {
            held.until = expiry;
            held.value = hdr.flow.recent_bytes;
        }
    };
    RegisterAction<lease_t, number_t, bit<8>>(bars) reach_bar = {
        void apply(inout lease_t held, out bit<8> reached) {
            reached = 0;
            if (!IS_AFTER(held.until, expiry)) {
                held.value = NO_BAR;
            } else if (hdr.flow.recent_bytes >= held.value) {
                reached = 1;
            }
        }
    };

    @name(".port_progress") Register<ticks_t, number_t>(512) progress;
    RegisterAction<ticks_t, number_t, ticks_t>(progress) write_progress = {
        void apply(inout ticks_t held) { held = hdr.flow.recent_bytes; }
    };
    RegisterAction<ticks_t, number_t, ticks_t>(progress) read_progress = {
        void apply(inout ticks_t held, out ticks_t after) {
            if (IS_AFTER(held, hdr.flow.stamp)
                    || (int<32>)hdr.flow.stamp - (int<32>)held > (int<32>)MAX_QUEUE_DELAY) {
                held = hdr.flow.stamp - MAX_QUEUE_DELAY;
            }
            after = held;
        }
    };

    @name(".port_flags") Register<lease_t, number_t>(512) port_flags;
    RegisterAction<lease_t, number_t, bit<32>>(port_flags) write_flags = {
        void apply(inout lease_t held) {
            held.until = expiry;
            held.value = (bit<32>)hdr.isolation.flags;
        }
    };
    RegisterAction<lease_t, number_t, bit<32>>(port_flags) read_flags = {
        void apply(inout lease_t held, out bit<32> after) {
            if (!IS_AFTER(held.until, expiry)) {
                held.value = 0;
            }
            after = held.value;
        }
    };

    @name(".round_starts") Register<ticks_t, number_t>(512) round_starts;
    RegisterAction<ticks_t, number_t, ticks_t>(round_starts) end_round = {
        void apply(inout ticks_t held) {
            if (!IS_AFTER(held, hdr.flow.recent_bytes) || IS_AFTER(held, hdr.flow.stamp)) {
                held = hdr.flow.stamp;
            }
        }
    };
    RegisterAction<ticks_t, number_t, ticks_t>(round_starts) read_round = {
        void apply(inout ticks_t held, out ticks_t before) { before = held; }
    };

    @hidden action set_bar()      { write_bar.execute(meta.port); }
    @hidden action get_bar()      { is_heavy = reach_bar.execute(meta.port); }
    @hidden action set_progress() { write_progress.execute(meta.port); }
    @hidden action get_progress() { drained_to = read_progress.execute(meta.port); }
    @hidden action set_flags()    { write_flags.execute(meta.port); }
    @hidden action get_flags()    { flags = (bit<8>)read_flags.execute(meta.port); }
    @hidden action set_round()    { end_round.execute(meta.port); }
    @hidden action get_round()    { round = read_round.execute(meta.port); }

#define USES(NAME, WRITERS)                                          \
    @hidden table NAME##_uses {                                      \
        key = { task : ternary; }                                    \
        actions = { set_##NAME; get_##NAME; @defaultonly NoAction; } \
        const default_action = NoAction();                           \
        const entries = {                                            \
            WRITERS                                                  \
            Task.CLASSIFY: get_##NAME();                             \
        }                                                            \
    }
    USES(bar, Task.SET_BAR: set_bar();)
    USES(progress, Task.SET_PROGRESS: set_progress();)
    USES(flags, Task.SET_BAR: set_flags(); Task.SET_PROGRESS: set_flags();)
    USES(round, Task.SET_PROGRESS: set_round();)

    apply {
        bar_uses.apply();
        progress_uses.apply();
        flags_uses.apply();
        round_uses.apply();
    }
}

#endif
