#include "rate.h"

#include <math.h>

static const double HEAVY_LOSS = 0.15, LOSS_ABOVE_USUAL = 0.005;
static const double SHORT_QUEUE = 1.0 / 256, LONG_QUEUE = 0.25; /* in round trips */
static const double GAIN = 1.0 / 240, CUT = 0.14;               /* at the whole line's rate */
static const double MOST_GAIN = 0.04, DEEPEST_CUT = 0.125, LEAST_SHARE = 1e-5;
enum { LEAST_PACKETS_FOR_HEAVY_LOSS = 128, CALM_INTERVALS = 48, INTERVALS_TO_DOUBLE = 8 };

/* A mark with no standing queue is only the sender's own run of packets on one path. */
bool rate_sees_queue(const struct rate *rate, const struct interval *interval,
                     uint64_t round_trip_ns) {
    uint64_t jitter_ns = interval->marked ? 0 : rate->jitter_ns;
    return interval->longest_queue_ns > jitter_ns + SHORT_QUEUE * round_trip_ns;
}

static bool is_congested(const struct rate *rate, const struct interval *interval,
                         double usual_loss, uint64_t round_trip_ns) {
    double packets = interval->losses.packets, lost = interval->losses.lost;
    double usual = (usual_loss + LOSS_ABOVE_USUAL) * packets;
    bool is_suspect = interval->marked || lost > usual + 4 * sqrt(usual);
    return (is_suspect && rate_sees_queue(rate, interval, round_trip_ns)) ||
           interval->shortest_queue_ns > rate->jitter_ns + LONG_QUEUE * round_trip_ns ||
           (lost > HEAVY_LOSS * packets && packets >= LEAST_PACKETS_FOR_HEAVY_LOSS);
}

/* The rate at which packets arrived, over that at which they left: above 1 as a queue drains. */
static double delivered_share(const struct rate *rate, const struct interval *interval) {
    double sent_ns = fmax((double)(interval->last_ns - interval->first_ns), 1);
    double growth_ns = (double)interval->longest_queue_ns - (double)rate->before.longest_queue_ns;
    if (growth_ns > 0)
        growth_ns = fmax(growth_ns - (double)rate->jitter_ns, 0);
    double arrived_ns = fmax(sent_ns + growth_ns, sent_ns / 2);
    return (1 - interval->losses.lost / interval->losses.packets) * sent_ns / arrived_ns;
}

static void slow_down(struct rate *rate, const struct interval *interval, uint64_t now_ns) {
    double kept = delivered_share(rate, interval) * (1 - CUT * sqrt(rate->bps / rate->most_bps));
    rate->calm_intervals = 0;
    if (kept >= 1)
        return;
    rate->bps = fmax(rate->bps * fmax(kept, DEEPEST_CUT), rate->most_bps * LEAST_SHARE);
    rate->cut_ns = now_ns;
    rate->cuts++;
}

/* A long calm means that another sender has finished, and left room. */
static void speed_up(struct rate *rate) {
    double haste = exp2(fmax(++rate->calm_intervals - (double)CALM_INTERVALS, 0) / INTERVALS_TO_DOUBLE);
    double gain = fmin(GAIN * haste / sqrt(rate->bps / rate->most_bps), MOST_GAIN);
    rate->bps = fmin(rate->bps * (1 + gain), rate->most_bps);
}

bool rate_on_interval(struct rate *rate, const struct interval *interval, double usual_loss,
                      uint64_t round_trip_ns, uint64_t now_ns) {
    bool congested = is_congested(rate, interval, usual_loss, round_trip_ns);
    bool is_stale = interval->first_ns < rate->cut_ns; /* sent at a rate that has been given up */
    if (!is_stale && congested)
        slow_down(rate, interval, now_ns);
    else if (!is_stale)
        speed_up(rate);
    rate->before = *interval;
    return congested || is_stale;
}
