/*
 * The first stages of congestion isolation in ingress: the times that later stages need, and what
 * becomes of each message.
 *
 * Each pipe has its own registers, and a flow may enter by any pipe. So a message is first copied
 * to every pipe's loop, with IS_PIPE_COPY set, and only those copies update the registers.
 *
 * All the actions of one register can together read only two packet fields. So a message puts its
 * value in the fields that a data packet uses for something else, such as hdr.flow.recent_bytes.
 */
#ifndef TREADLE_TNA_ISOLATION_MESSAGES_P4
#define TREADLE_TNA_ISOLATION_MESSAGES_P4

#include "packet.p4"

const bit<8> IS_PIPE_COPY    = 0x80;  // a flag that only this switch's own messages have

#define HAS(flags) (flags) &&& (flags)
#define LACKS(flags) 0 &&& (flags)

// What the registers are to do: apply one of the three messages, or classify a data packet.
enum bit<8> Task { NONE = 0, SET_BAR = 1, SET_PROGRESS = 2, ISOLATE = 3, CLASSIFY = 4 }

// Times computed in advance from the packet's arrival time, since a RegisterAction can do very
// little arithmetic.
struct isolation_times_t {
    bool    is_on;
    ticks_t window;        // the current window of byte counting, as its last tick
    ticks_t other_window;  // the same, for windows offset by half their length
    ticks_t window_mask;
    ticks_t expiry;      // now; for a message, when what it says expires
    ticks_t cell_time;   // now; for a flow whose isolation is renewed, `held_until`
    ticks_t held_until;  // the earliest release of a flow that is isolated now
    ticks_t horizon;     // a time later than this is really old, and has wrapped
}

control IsolationTimes(in ingress_headers_t hdr, out isolation_times_t times) {
    @name(".isolate")
    action isolate(ticks_t window_mask, ticks_t half_window, ticks_t life, ticks_t hold_time,
                   ticks_t horizon_time) {
        times.is_on = true;
        times.window = hdr.flow.stamp | window_mask;
        times.other_window = hdr.flow.stamp + half_window;
        times.window_mask = window_mask;
        times.expiry = hdr.flow.stamp + life;
        times.cell_time = hdr.flow.stamp;
        times.held_until = hdr.flow.stamp + hold_time;
        times.horizon = hdr.flow.stamp + horizon_time;
    }

    @name(".isolation")
    table isolation {
        key = {
            hdr.isolation.isValid() : exact @name("is_message");
            hdr.isolation.kind      : ternary @name("kind");
        }
        actions = { isolate; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 4;
    }

    apply { isolation.apply(); }
}

// Completes `other_window`, which takes a second stage.
control OtherWindow(inout isolation_times_t times) {
    apply { times.other_window = times.other_window | times.window_mask; }
}

control IsolationMessages(inout ingress_headers_t hdr, inout ingress_metadata_t meta,
                          out Task task) {
    @hidden action to_all_pipes() {
        hdr.isolation.flags = hdr.isolation.flags | IS_PIPE_COPY;
        hdr.bridge.queue = IN_CONTROL;
        meta.group = GROUP_PIPES;
    }

    @hidden action to_upstream() {
        hdr.bridge.queue = IN_CONTROL;
        meta.port = hdr.isolation.port;
    }

    // What remains is the start of the packet that caused the message.
    @hidden action to_sender() {
        to_upstream();
        hdr.bridge.origin = Origin.CNP_CAUSE;
        hdr.ethernet.setInvalid();
        hdr.isolation.setInvalid();
    }

    @hidden action take(Task given) {
        task = given;
        meta.port = hdr.isolation.port;
        hdr.flow.flow_hash = hdr.isolation.value;
        hdr.flow.recent_bytes = hdr.isolation.value;
        meta.drop_reason = DropReason.ABSORBED;
    }

    @hidden action refuse() {
        meta.drop_reason = DropReason.FORGED;
    }

    // A neighbouring switch may send only ISOLATE. The other kinds must come from a loop.
    @hidden table messages {
        key = {
            hdr.isolation.kind  : ternary;
            meta.in_role        : ternary;
            hdr.bridge.in_port  : ternary;
            hdr.isolation.flags : ternary;
        }
        actions = { to_all_pipes; to_upstream; to_sender; take; refuse; }
        const default_action = refuse();
        const entries = {
            (IsolationKind.ISOLATE, Role.SWITCH, _, _):               to_all_pipes();
            (IsolationKind.LOAD, _, ANY_LOOP, HAS(IS_PIPE_COPY)):     take(Task.SET_BAR);
            (IsolationKind.PROGRESS, _, ANY_LOOP, HAS(IS_PIPE_COPY)): take(Task.SET_PROGRESS);
            (IsolationKind.ISOLATE, _, ANY_LOOP, HAS(IS_PIPE_COPY)):  take(Task.ISOLATE);
            (IsolationKind.ISOLATE, _, PORT_HOME, _):                 to_upstream();
            (IsolationKind.SLOW_SENDER, _, PORT_HOME, _):             to_sender();
            (_, _, PORT_HOME, _):                                     to_all_pipes();
        }
    }

    apply { messages.apply(); }
}

#endif
