/*
 * The egress half of congestion isolation: monitors each port's data queue and congesting queue,
 * sends ingress notices about them, and classifies the congesting queue's trend.
 * ../v1model/queues.p4 explains the algorithm, and is easier to read first.
 *
 * A Tofino stage can make few comparisons, so each depth threshold is a set of ternary entries.
 * Ports with the same rate share one set of entries, which the tables call a ladder.
 */
#ifndef TREADLE_TNA_QUEUES_P4
#define TREADLE_TNA_QUEUES_P4

#include "packet.p4"
#include "timers.p4"

// Ingress ends within Tofino 1's 12 stages only if it has all four of stage 4's registers. The
// compiler would give one to a table of this file that can as well wait.
#if __TARGET_TOFINO__ == 1
#define AFTER_STAGE_4 @stage(5)
#else
#define AFTER_STAGE_4
#endif

// Values computed in advance for this packet, since a RegisterAction can do very little arithmetic.
struct queue_watch_t {
    bit<8>  ladder;          // 0 if the port is not monitored
    ticks_t idle_since;      // the port was idle if its last departure was before this
    ticks_t wait;            // the queueing delay, minus the most that an unpaused packet has
    ticks_t paused_until;    // a pause that is detected now is remembered until then
    ticks_t progress_since;  // one notice period ago
    ticks_t period;          // the current notice period, identified by its last tick
}

// Infers PFC (priority flow control) pauses, which the pipeline cannot see directly. If a packet
// waited for a long time while its port sent nothing, its queue must have been paused.
control Pauses(in egress_metadata_t meta, in queue_watch_t watch, out bit<8> was_paused) {
    Hash<bit<11>>(HashAlgorithm_t.IDENTITY) queue_index;
    bit<11> queue;
    bit<8>  was_idle;

    @name(".departure_times") Register<ticks_t, number_t>(512) departure_times;
    RegisterAction<ticks_t, number_t, bit<8>>(departure_times) depart = {
        void apply(inout ticks_t held, out bit<8> idle) {
            idle = 0;
            if (IS_AFTER(watch.idle_since, held)) {
                idle = 1;
            }
            held = meta.now;
        }
    };

    @name(".pause_ends") Register<ticks_t, bit<11>>(2048) pause_ends;
    RegisterAction<ticks_t, bit<11>, bit<8>>(pause_ends) write = {
        void apply(inout ticks_t held, out bit<8> paused) { held = watch.paused_until; paused = 1; }
    };
    RegisterAction<ticks_t, bit<11>, bit<8>>(pause_ends) read = {
        void apply(inout ticks_t held, out bit<8> paused) {
            paused = 0;
            if (IS_AFTER(held, meta.now) && !IS_AFTER(held, watch.paused_until)) {
                paused = 1;
            }
        }
    };

    @hidden action find_queue() {
        queue = queue_index.get({ meta.out_port[8:0], meta.bridge.queue[1:0] });
    }
    @hidden action note_departure() { was_idle = depart.execute(meta.out_port); }
    @hidden action note_pause()     { was_paused = write.execute(queue); }
    @hidden action recall_pause()   { was_paused = read.execute(queue); }

    AFTER_STAGE_4
    @hidden table waits {
        key = {
            watch.wait[31:31] : ternary @name("sign");
            was_idle          : ternary;
        }
        actions = { note_pause; recall_pause; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (0, 1): note_pause();
            (0, 0): recall_pause();
        }
    }

    apply {
        find_queue();
        if (watch.ladder != 0) {
            note_departure();
        }
        waits.apply();
    }
}

struct sample_t {
    bit<32> depth;
    bit<32> growth;  // the change in depth since the previous sample
}

// Samples the congesting queue's depth whenever PROGRESS `is_due`, and returns the latest growth.
control Samples(in egress_metadata_t meta, in queue_watch_t watch, in bit<32> depth,
                out bit<8> is_due, out bit<32> growth) {
    @name(".depth_samples") Register<sample_t, number_t>(512) samples;
    RegisterAction<sample_t, number_t, bit<32>>(samples) write = {
        void apply(inout sample_t held, out bit<32> after) {
            held.growth = depth - held.depth;
            held.depth = depth;
            after = held.growth;
        }
    };
    RegisterAction<sample_t, number_t, bit<32>>(samples) read = {
        void apply(inout sample_t held, out bit<32> before) { before = held.growth; }
    };

    @hidden action sample() { growth = write.execute(meta.out_port); }
    @hidden action recall() { growth = read.execute(meta.out_port); }

    AFTER_STAGE_4
    @hidden table uses {
        key = { is_due : ternary; }
        actions = { sample; recall; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            1: sample();
            0: recall();
        }
    }

    apply {
        PortTimer.apply(meta.out_port[8:0], meta.now, watch.progress_since, is_due);
        uses.apply();
    }
}

// The last LOAD notice for a port: the period in which it was sent, and its threshold.
struct told_t {
    ticks_t period;
    bit<32> bar;
}

// Returns the trend, and sets meta.notice_kind if a notice about this port must go to ingress.
control Queues(inout egress_metadata_t meta, in egress_intrinsic_metadata_t departure,
               out Trend trend) {
    Hash<bit<32>>(HashAlgorithm_t.IDENTITY) widen;
    queue_watch_t watch;
    bit<32> depth;
    bit<32> growth;
    bit<32> bar;
    bit<32> new_bar;  // the threshold to send in a LOAD notice, or 0 for none
    bit<8>  was_paused;
    bit<8>  progress_is_due;
    bit<1>  is_busy;  // the data queue is deep enough for flows to be isolated

    @hidden action read_depth() {
        depth = widen.get({ departure.deq_qdepth });
    }

    @name(".watch_queues")
    action watch_queues(bit<8> ladder_id, ticks_t period_mask, ticks_t memory_time,
                        ticks_t minus_pause_gap, ticks_t minus_unpaused) {
        watch.ladder = ladder_id;
        watch.idle_since = meta.now + minus_pause_gap;
        watch.wait = meta.now + minus_unpaused;
        watch.paused_until = meta.now + memory_time;
        watch.period = meta.now | period_mask;
    }

    @name(".watched_ports")
    table watched_ports {
        key = { meta.out_port : exact @name("port"); }
        actions = { watch_queues; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 256;
    }

    // For the data queue.
    @name(".set_bar")
    action set_bar(bit<32> recent_bytes, bit<8> flags) {
        bar = recent_bytes;
        is_busy = 1;
        meta.notice_flags = flags;
    }

    // For the congesting queue. `flags` has all that its depth allows, and `verdicts` takes away
    // those that its trend does not.
    @name(".allow_flags")
    action allow_flags(bit<8> flags, ticks_t minus_period) {
        meta.notice_flags = flags;
        watch.progress_since = meta.now + minus_period;
    }

    @name(".queue_depths")
    table depths {
        key = {
            watch.ladder         : exact @name("ladder");
            meta.bridge.queue    : exact @name("queue");
            departure.deq_qdepth : ternary @name("depth");
        }
        actions = { set_bar; allow_flags; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 2048;
    }

    @name(".set_trend")
    action set_trend(Trend found) {
        trend = found;
    }

    @name(".queue_trends")
    table trends {
        key = {
            watch.ladder : exact @name("ladder");
            growth       : ternary @name("growth");
        }
        actions = { set_trend; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 1024;
    }

    @name(".told_bars") Register<told_t, number_t>(512) told_bars;
    RegisterAction<told_t, number_t, bit<32>>(told_bars) update = {
        void apply(inout told_t held, out bit<32> new_value) {
            new_value = 0;
            if (held.period != watch.period || bar < held.bar) {
                held.period = watch.period;
                held.bar = bar;
                new_value = held.bar;
            }
        }
    };

    @hidden action check_bar() { new_bar = update.execute(meta.out_port); }

    @hidden action conclude(Trend found, bit<8> kept_flags) {
        trend = found;
        meta.notice_flags = meta.notice_flags & kept_flags;
    }

    @hidden table verdicts {
        key = {
            meta.bridge.is_flow : ternary;
            was_paused          : ternary;
            is_busy             : ternary;
            trend               : ternary;
        }
        actions = { check_bar; conclude; @defaultonly NoAction; }
        const default_action = NoAction();
        const entries = {
            (1, 0, 1, _):              check_bar();
            (1, 0, _, Trend.DRAINING): conclude(Trend.DRAINING, ~IS_SURGING);
            (1, 0, _, Trend.HOLDING):  conclude(Trend.HOLDING, ~(IS_SURGING | IS_DRAINING));
            (1, 0, _, Trend.SURGING):  conclude(Trend.SURGING, ~IS_DRAINING);
            (1, 1, _, Trend.SURGING):  conclude(Trend.NONE, ~(IS_MOVING | IS_DRAINING));
            (1, 1, _, _):              conclude(Trend.NONE, HAS_BACKLOG | IS_LONG);
        }
    }

    @hidden action notify_load() {
        meta.notice_kind = IsolationKind.LOAD;
        @in_hash { meta.notice_value = new_bar; }
    }

    @hidden action notify_progress() {
        meta.notice_kind = IsolationKind.PROGRESS;
        meta.notice_value = meta.flow.stamp;
    }

    @hidden table notices {
        key = {
            progress_is_due : ternary;
            new_bar         : ternary;
        }
        actions = { notify_progress; notify_load; NoAction; }
        const default_action = NoAction();
        const entries = {
            (1, _): notify_progress();
            (_, 0): NoAction();
            (_, _): notify_load();
        }
    }

    apply {
        read_depth();
        watched_ports.apply();
        watch.wait = watch.wait - meta.flow.stamp;
        depths.apply();
        Pauses.apply(meta, watch, was_paused);
        if (meta.bridge.is_flow == 1 && meta.bridge.queue == IN_CONGESTING) {
            Samples.apply(meta, watch, depth, progress_is_due, growth);
            trends.apply();
        }
        verdicts.apply();
        notices.apply();
    }
}

#endif
