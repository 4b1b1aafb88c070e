#include "share.h"

#include <math.h>
#include <sys/param.h>

enum { WIRE_OVERHEAD_BYTES = 24, LEAST_WINDOW = 2 };

/* DCQCN's usual constants. Rates are shares of the line rate, and are its own at 100 Gb/s. */
enum { LEAST_STEP_NS = 55000, FAST_RECOVERY_STEPS = 5 };
static const double ALPHA_GAIN = 1.0 / 256, INCREASE = 0.0004, LEAST_RATE = 0.004;

/*
 * DCQCN takes over 100 ms to climb back from an incast. A RoCE flow ends, and the next starts at
 * the line rate, but a job goes on. So after this many steps with no mark, the target also grows in
 * proportion to itself.
 */
enum { PATIENT_STEPS = 20 };
static const double GROWTH = 1.0 / 16;

/* The controller's bound allows for full frames both ways, and for slow switches. This much of it
 * is about a queue pair's window: the real round trip, and an eighth. */
static const double WINDOW_ROUND_TRIPS = 0.75;

/* Links below this rate are emulated, and an operating system may stall a host or a switch for many
 * round trips. At the line rate, the window has at least this many frames to bridge that. */
static const double EMULATED_BELOW_BPS = 1e9, EMULATED_WINDOW = 64;

struct share share_new(uint64_t line_bps, uint64_t round_trip_ns, double alpha) {
    return (struct share){
        .line_bps = (double)line_bps,
        .rate_bps = (double)line_bps,
        .target_bps = (double)line_bps,
        .alpha = alpha,
        .round_trip_ns = round_trip_ns,
        .step_ns = MAX(LEAST_STEP_NS, 2 * round_trip_ns),
    };
}

uint32_t share_window(const struct share *share, uint32_t frame_bytes) {
    double bytes = WINDOW_ROUND_TRIPS * share->rate_bps * (double)share->round_trip_ns / 8e9;
    double frames = bytes / (frame_bytes + WIRE_OVERHEAD_BYTES);
    if (share->line_bps < EMULATED_BELOW_BPS)
        frames = MAX(frames, EMULATED_WINDOW * share->rate_bps / share->line_bps);
    return (uint32_t)MIN(MAX(frames, LEAST_WINDOW), INT32_MAX);
}

/* Takes the steps that have come due, whether or not anything was sent in them. */
static void recover(struct share *share, uint64_t now_ns) {
    while (share->rate_bps < share->line_bps &&
           share->cut_ns + (share->quiet_steps + 1) * share->step_ns <= now_ns) {
        if (++share->quiet_steps > FAST_RECOVERY_STEPS)
            share->target_bps += INCREASE * share->line_bps;
        if (share->quiet_steps > PATIENT_STEPS)
            share->target_bps *= 1 + GROWTH;
        share->rate_bps = MIN((share->rate_bps + share->target_bps) / 2, share->line_bps);
    }
}

void share_on_send(struct share *share, uint32_t frame_bytes, uint64_t now_ns) {
    recover(share, now_ns);
    if (share->rate_bps == share->line_bps) /* the link paces it */
        return;
    uint64_t credit_ns = MIN(share->round_trip_ns / 4, now_ns); /* makes up for a late wake-up */
    double frame_ns = (frame_bytes + WIRE_OVERHEAD_BYTES) * 8e9 / share->rate_bps;
    share->next_send_ns = MAX(share->next_send_ns, now_ns - credit_ns) + (uint64_t)round(frame_ns);
}

void share_on_mark(struct share *share, uint64_t sent_ns, uint64_t now_ns) {
    if (share->cut_ns) {
        /* A frame from before the last cut tells of congestion that the cut has answered. */
        uint64_t steps = (now_ns - share->cut_ns) / share->step_ns;
        if (!steps || sent_ns < share->cut_ns)
            return;
        recover(share, now_ns);
        share->alpha *= pow(1 - ALPHA_GAIN, (double)steps);
    }
    share->target_bps = share->rate_bps;
    share->rate_bps = MAX(share->rate_bps * (1 - share->alpha / 2), LEAST_RATE * share->line_bps);
    share->alpha += ALPHA_GAIN * (1 - share->alpha);
    share->cut_ns = now_ns;
    share->quiet_steps = 0;
}
