/*
 * High Precision Congestion Control (Li et al., SIGCOMM 2019): size the window by the load of the
 * path's busiest link, which in-band telemetry (INT) reports.
 */
#include <math.h>
#include <string.h>

#include "frames.h"
#include "line.h"
#include "roce_algorithm.h"

struct parameters {
    double target_utilisation, max_stage, increase_bytes, min_rate_bps;
};

struct state {
    double utilisation, reference_window, stage;
    uint64_t round_ends; /* the reference window moves once this packet is acknowledged */
    uint32_t hop_count;
    struct roce_hop hops[ROCE_MAX_HOPS];
};

static double bytes_in_an_rtt(const struct roce_flow *flow, double rate_bps) {
    return rate_bps * flow->base_rtt_ns / 8e9;
}

static void on_start(struct roce_flow *flow, uint64_t now_ns) {
    (void)now_ns;
    struct state *s = flow->state;
    s->utilisation = 1;
    s->reference_window = flow->window_bytes = bytes_in_an_rtt(flow, flow->line_rate_bps);
}

static bool same_path(const struct state *s, const struct roce_ack *ack) {
    for (uint32_t i = 0; i < ack->hop_count; i++)
        if (ack->hops[i].node != s->hops[i].node)
            return false;
    return ack->hop_count == s->hop_count;
}

/*
 * What a link carries for each byte that its switch counts. The count misses the line's overhead
 * and the switch's own INT hop, which together are most of the 5% that HPCC means to leave free.
 * This takes every frame to be like the flow's own at its last switch.
 */
static double line_bytes_per_counted(const struct roce_flow *flow, const struct roce_ack *ack) {
    double counted = flow->payload_bytes + ROCE_DATA_OVERHEAD + ack->hop_count * HOP_BYTES;
    return (counted + HOP_BYTES + LINE_OVERHEAD_BYTES) / counted;
}

static void measure(struct roce_flow *flow, const struct roce_ack *ack) {
    struct state *s = flow->state;
    double highest = 0, interval_ns = 0;
    for (uint32_t i = 0; i < ack->hop_count; i++) {
        const struct roce_hop *hop = &ack->hops[i], *last = &s->hops[i];
        if (hop->time_ns <= last->time_ns || !hop->rate_mbps)
            continue;
        double elapsed_ns = hop->time_ns - last->time_ns, bytes_per_ns = hop->rate_mbps / 8e3;
        double queued = hop->queue_bytes < last->queue_bytes ? hop->queue_bytes : last->queue_bytes;
        double sent = (hop->sent_bytes - last->sent_bytes) * line_bytes_per_counted(flow, ack);
        double load = (queued / flow->base_rtt_ns + sent / elapsed_ns) / bytes_per_ns;
        if (load > highest)
            highest = load, interval_ns = elapsed_ns;
    }
    s->utilisation += fmin(interval_ns / flow->base_rtt_ns, 1) * (highest - s->utilisation);
}

static void adjust(struct roce_flow *flow, bool new_round) {
    const struct parameters *p = (const void *)flow->parameters;
    struct state *s = flow->state;
    bool scales = s->utilisation >= p->target_utilisation || s->stage >= p->max_stage;
    double window = s->reference_window * (scales ? p->target_utilisation / s->utilisation : 1);
    window = fmax(window + p->increase_bytes, bytes_in_an_rtt(flow, p->min_rate_bps));
    flow->window_bytes = fmin(window, bytes_in_an_rtt(flow, flow->line_rate_bps));
    flow->rate_bps = flow->window_bytes * 8e9 / flow->base_rtt_ns;
    if (new_round) {
        s->reference_window = flow->window_bytes;
        s->stage = scales ? 0 : s->stage + 1;
    }
}

static void on_ack(struct roce_flow *flow, const struct roce_ack *ack, uint64_t now_ns) {
    (void)now_ns;
    struct state *s = flow->state;
    if (!ack->hop_count)
        return;
    bool has_history = same_path(s, ack), new_round = flow->acked_packets > s->round_ends;
    if (has_history) {
        measure(flow, ack);
        adjust(flow, new_round);
    }
    if (new_round)
        s->round_ends = flow->sent_packets;
    s->hop_count = ack->hop_count;
    memcpy(s->hops, ack->hops, ack->hop_count * sizeof *s->hops);
}

const struct roce_algorithm roce_algorithm_hpcc = {
    .state_bytes = sizeof(struct state), .on_start = on_start, .on_ack = on_ack};
