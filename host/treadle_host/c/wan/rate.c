#include "rate.h"

#include <math.h>
#include <sys/param.h>

static const double HEAVY_LOSS = 0.15, HEAVY_MARKING = 0.25, LOSS_ABOVE_USUAL = 0.005;
static const double SHORT_QUEUE = 1.0 / 256, LONG_QUEUE = 0.25; /* in round trips */
static const double GAIN = 1.0 / 240, CUT = 0.14;               /* at the whole line's rate */
static const double DRAIN = 0.25; /* the least cut, if the round trip is all queue */
static const double MOST_GAIN = 0.25, MOST_HASTY_GAIN = 0.04;
static const double LEAST_SHARE = 1e-5, WHOLE_LINE = 0.9, DEEPEST_CUT = 0.875;
enum { LEAST_PACKETS_FOR_HEAVY_LOSS = 128, CALM_INTERVALS = 48, INTERVALS_TO_DOUBLE = 8 };
enum { HASTY_INTERVALS = CALM_INTERVALS + 4 * INTERVALS_TO_DOUBLE };

bool rate_sees_queue(const struct rate *rate, const struct interval *interval,
                     uint64_t round_trip_ns) {
    uint64_t jitter_ns = interval->marked ? 0 : rate->jitter_ns;
    return interval->longest_queue_ns > jitter_ns + SHORT_QUEUE * round_trip_ns;
}

/* A few marks with no lasting queue are only a run of packets on one path, or a thread that woke
 * late and caught up. */
static bool is_congested(const struct rate *rate, const struct interval *interval,
                         double usual_loss, uint64_t round_trip_ns) {
    double packets = interval->losses.packets, lost = interval->losses.lost;
    double usual = (usual_loss + LOSS_ABOVE_USUAL) * packets;
    if (lost > HEAVY_LOSS * packets && packets >= LEAST_PACKETS_FOR_HEAVY_LOSS)
        return true;
    if (lost > usual + 4 * sqrt(usual) || interval->marked > HEAVY_MARKING * packets)
        return rate_sees_queue(rate, interval, round_trip_ns);
    const struct interval *before = &rate->before;
    if (interval->marked)
        return MIN(interval->standing_queue_ns, before->standing_queue_ns) >
               rate->jitter_ns + SHORT_QUEUE * round_trip_ns;
    return MIN(interval->shortest_queue_ns, before->shortest_queue_ns) >
           rate->jitter_ns + LONG_QUEUE * round_trip_ns;
}

/* The rate at which packets arrived, over that at which they left: above 1 as a queue drains. */
static double delivered_share(const struct rate *rate, const struct interval *interval) {
    double sent_ns = fmax((double)(interval->last_ns - interval->first_ns), 1);
    double growth_ns = (double)interval->standing_queue_ns - (double)rate->before.standing_queue_ns;
    if (growth_ns > 0)
        growth_ns = fmax(growth_ns - (double)rate->jitter_ns, 0);
    double arrived_ns = fmax(sent_ns + growth_ns, sent_ns / 2);
    return (1 - interval->losses.lost / interval->losses.packets) * sent_ns / arrived_ns;
}

static void slow_down(struct rate *rate, const struct interval *interval, uint64_t round_trip_ns,
                      uint64_t now_ns) {
    double delivered = delivered_share(rate, interval), share = rate->bps / rate->most_bps;
    double queued = fmin((double)interval->standing_queue_ns / (double)round_trip_ns, 1);
    double kept = delivered * (1 - fmax(CUT * sqrt(share), DRAIN * queued));
    /* A sender that has the whole line has nobody to make room for, and only drains its queue. */
    rate->calm_intervals = delivered * share > WHOLE_LINE ? HASTY_INTERVALS : 0;
    /* A full queue can drop all of one sender's packets, so a small share gives up less. */
    double least_kept = 1 - DEEPEST_CUT * pow(share, 0.125);
    if (kept >= 1)
        return;
    rate->bps = fmax(rate->bps * fmax(kept, least_kept), rate->most_bps * LEAST_SHARE);
    rate->cut_ns = now_ns;
    rate->cuts++;
}

/* A long calm means that another sender has finished, and left room. */
static void speed_up(struct rate *rate) {
    double extra_calm = fmax(++rate->calm_intervals - (double)CALM_INTERVALS, 0);
    double haste = exp2(extra_calm / INTERVALS_TO_DOUBLE);
    double usual = fmin(GAIN / sqrt(rate->bps / rate->most_bps), MOST_GAIN);
    double gain = fmax(usual, fmin(usual * haste, MOST_HASTY_GAIN));
    rate->bps = fmin(rate->bps * (1 + gain), rate->most_bps);
}

bool rate_on_interval(struct rate *rate, const struct interval *interval, double usual_loss,
                      uint64_t round_trip_ns, uint64_t now_ns) {
    bool congested = is_congested(rate, interval, usual_loss, round_trip_ns);
    bool is_stale = interval->first_ns < rate->cut_ns; /* sent at a rate that has been given up */
    if (!is_stale && congested)
        slow_down(rate, interval, round_trip_ns, now_ns);
    else if (!is_stale)
        speed_up(rate);
    rate->before = *interval;
    return congested || is_stale;
}
