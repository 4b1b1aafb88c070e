/*
 * Congestion control for one peer. It judges the packets that were sent in each quarter of a round
 * trip. Loss alone is taken for noise: it counts only beside a queue, or when it is very high.
 *
 * After congestion the rate falls to what was delivered, and a little below. A sender with a larger
 * share of the line gives up more of it, and gains less while all is well, so shares converge.
 */
#ifndef TREADLE_WAN_RATE_H
#define TREADLE_WAN_RATE_H

#include <stdbool.h>

#include "parity.h"

/* What became of the packets that were sent from `first_ns` to `last_ns`. */
struct interval {
    uint64_t first_ns, last_ns;
    struct losses losses;
    uint32_t marked;
    /* A path's queue is the least that any of its packets waited. It stands if several showed it,
     * or all paths have it. */
    uint64_t shortest_queue_ns, longest_queue_ns, standing_queue_ns;
};

struct rate {
    double bps, most_bps;
    uint64_t jitter_ns; /* a delay up to this may be the hosts' own */
    uint64_t cut_ns, cuts;
    uint32_t calm_intervals;
    struct interval before;
};

bool rate_sees_queue(const struct rate *rate, const struct interval *interval,
                     uint64_t round_trip_ns);

/* Returns whether the interval's losses may be due to congestion. */
bool rate_on_interval(struct rate *rate, const struct interval *interval, double usual_loss,
                      uint64_t round_trip_ns, uint64_t now_ns);

#endif
