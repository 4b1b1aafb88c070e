/*
 * Congestion control for the collectives, by which one of them takes as much of a link as a RoCE
 * queue pair does. It has the pair's two limits:
 *
 *   a rate, which marks cut and time restores, as in DCQCN
 *   a window of what that rate sends in a round trip, which bounds the queue when nothing marks
 *
 * Delay is no signal here, since a collective's round trip includes the wait for its slowest rank.
 */
#ifndef TREADLE_SHARE_H
#define TREADLE_SHARE_H

#include <stdint.h>

struct share {
    double line_bps, rate_bps;
    double target_bps; /* the rate before the last cut, to which it climbs back */
    double alpha;      /* how often it has lately been marked; a cut takes off half this share */
    uint64_t round_trip_ns, step_ns;
    uint64_t cut_ns;
    uint64_t quiet_steps;  /* since that cut */
    uint64_t next_send_ns; /* no new data may go earlier */
};

/* `round_trip_ns` is the controller's bound for the idle fabric. DCQCN starts `alpha` at 1. */
struct share share_new(uint64_t line_bps, uint64_t round_trip_ns, double alpha);

/* The most frames of this size that may be in flight. */
uint32_t share_window(const struct share *, uint32_t frame_bytes);

void share_on_send(struct share *, uint32_t frame_bytes, uint64_t now_ns);
/* The reply to a frame that was sent at `sent_ns` has come back marked. */
void share_on_mark(struct share *, uint64_t sent_ns, uint64_t now_ns);

#endif
