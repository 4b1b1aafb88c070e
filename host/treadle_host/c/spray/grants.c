#include "grants.h"

#include <stdlib.h>
#include <string.h>

#include "window.h"

/* The back-off is after uet-htsim's, for oversubscribed fabrics. Shares are of the link's rate. */
static const double PERIOD_ROUND_TRIPS = 1.5;
static const double MARK_GAIN = 0.5, TOLERATED_MARKS = 0.3, CUT_PER_MARK = 0.5;
static const double INCREASE = 0.03, FIRST_CALM_INCREASE = 0.01, LEAST_SHARE = 0.01;
enum { PERIODS_TO_RECOVER = 8 }; /* from the least share, as the increase doubles in each */

/* A cut leaves at least this much of what has been getting through. Credit that was granted earlier
 * goes on being trimmed for a while, and would otherwise drive the rate to nothing. uet-htsim
 * avoids that by being told the fabric's oversubscription, which a NIC does not know. */
static const double DEEPEST_CUT = 0.8, DELIVERY_GAIN = 0.25;

void grants_init(struct grants *grants, const struct spray_config *config) {
    uint64_t seed = config->ip * UINT64_C(0x9E3779B97F4A7C15);
    *grants = (struct grants){.share = 1, .delivered_share = 1, .period_ns = config->base_rtt_ns};
    memcpy(grants->random_state, &seed, sizeof grants->random_state);
    TAILQ_INIT(&grants->waiting);
}

/* Returns the part of its rate that the period's trims and marks ask the receiver to give up. */
static double congestion_of_period(struct grants *grants) {
    uint32_t whole = grants->packets - grants->trimmed_in_fabric - grants->trimmed_at_last_hop;
    grants->marked_share += MARK_GAIN * (grants->marked / fmax(whole, 1) - grants->marked_share);
    return grants->trimmed_in_fabric / fmax(grants->packets, 1) +
           CUT_PER_MARK * fmax(grants->marked_share - TOLERATED_MARKS, 0);
}

static void end_period(struct grants *grants, const struct spray_config *config) {
    double delivered_share = grants->delivered_bytes / bdp_bytes(config, grants->period_ns);
    grants->delivered_share += DELIVERY_GAIN * (delivered_share - grants->delivered_share);

    double congestion = congestion_of_period(grants);
    double share = fmax(grants->share * (1 - config->parameters.fabric_backoff * congestion),
                        fmin(DEEPEST_CUT * grants->delivered_share, grants->share));
    if (congestion || grants->marked) {
        share += INCREASE;
        grants->calm_periods = 0;
    } else {
        share += FIRST_CALM_INCREASE * (1 << grants->calm_periods);
        grants->calm_periods += grants->calm_periods < PERIODS_TO_RECOVER;
    }
    grants->share = fmin(fmax(share, LEAST_SHARE), 1);
    grants->packets = grants->marked = grants->trimmed_in_fabric = grants->trimmed_at_last_hop = 0;
    grants->delivered_bytes = 0;
}

/* Periods vary in length. Receivers that kept in step would all back off, and return, together. */
static uint64_t next_period_ns(struct grants *grants, const struct spray_config *config) {
    double stretch = 0.75 + erand48(grants->random_state) / 2;
    return (uint64_t)ceil(stretch * PERIOD_ROUND_TRIPS * config->base_rtt_ns);
}

/* There is no timer: the periods that have passed are ended when the next packet comes. */
static void watch_fabric(struct grants *grants, const struct spray_config *config,
                         const struct packet *packet, uint64_t now_ns) {
    for (int ended = 0; grants->period_end_ns <= now_ns; ended++) {
        end_period(grants, config);
        if (ended == 2 * PERIODS_TO_RECOVER) /* any more would change nothing */
            grants->period_end_ns = now_ns;
        grants->period_ns = next_period_ns(grants, config);
        grants->period_end_ns += grants->period_ns;
    }
    grants->packets++;
    grants->delivered_bytes += packet->trimming ? 0 : line_bytes_of(packet->payload_bytes);
    grants->marked += packet->marked && !packet->trimming;
    grants->trimmed_in_fabric += packet->trimming == TRIMMED_IN_FABRIC;
    grants->trimmed_at_last_hop += packet->trimming == TRIMMED_AT_LAST_HOP;
}

void grants_on_packet(struct grants *grants, struct account *account,
                      const struct spray_config *config, const struct packet *packet,
                      uint64_t now_ns) {
    if (!packet->total && !account->wanted)
        return; /* the sender has a window of its own, or its speculation is enough */
    int64_t wanted = unwrap(packet->total, account->wanted);
    if (packet->kind == DATA) {
        watch_fabric(grants, config, packet, now_ns);
        /* A trimmed packet must be sent again. Granting for it now saves its sender a request. */
        wanted += packet->trimming ? line_bytes_of(config->payload_bytes) : 0;
    }
    if (wanted <= (int64_t)account->wanted)
        return;
    if (account->wanted == account->granted)
        TAILQ_INSERT_TAIL(&grants->waiting, account, turn);
    account->wanted = (uint64_t)wanted;
}

uint64_t grants_deadline_ns(const struct grants *grants) {
    return TAILQ_EMPTY(&grants->waiting) ? UINT64_MAX : (uint64_t)ceil(grants->next_ns);
}

struct account *grants_next(struct grants *grants, const struct spray_config *config,
                            double catch_up_ns, uint64_t now_ns) {
    if (grants_deadline_ns(grants) > now_ns)
        return NULL;
    struct account *account = TAILQ_FIRST(&grants->waiting);
    double bytes = fmin(account->wanted - account->granted,
                        (double)config->ack_every * line_bytes_of(config->payload_bytes));
    account->granted += (uint64_t)bytes;
    TAILQ_REMOVE(&grants->waiting, account, turn);
    if (account->granted < account->wanted)
        TAILQ_INSERT_TAIL(&grants->waiting, account, turn);

    double rate_bps = config->rate_bps * config->parameters.utilisation * grants->share;
    grants->next_ns = fmax(grants->next_ns, now_ns - catch_up_ns) + bytes * 8e9 / rate_bps;
    return account;
}
