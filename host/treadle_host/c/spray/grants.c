#include "grants.h"

#include "window.h"

/* The back-off has the constants of uet-htsim's, for oversubscribed fabrics. */
static const double PERIOD_ROUND_TRIPS = 1.5;
static const double MARK_GAIN = 0.5, TOLERATED_MARKS = 0.3, DECREASE_GAIN = 0.5;
static const double INCREASE = 0.01, LEAST_SHARE = 0.01;
enum { PERIODS_TO_RECOVER = 8 }; /* from the least share, as the increase doubles in each */

void grants_init(struct grants *grants) {
    *grants = (struct grants){.share = 1};
    TAILQ_INIT(&grants->waiting);
}

static void end_period(struct grants *grants, double backoff) {
    uint32_t whole = grants->packets - grants->trimmed_in_fabric - grants->trimmed_at_last_hop;
    double marked_share = whole ? (double)grants->marked / whole : 0, share = grants->share;
    grants->marked_share += MARK_GAIN * (marked_share - grants->marked_share);

    double excess = fmax(grants->marked_share - TOLERATED_MARKS, 0);
    if (excess || grants->trimmed_in_fabric) {
        share -= backoff * grants->trimmed_in_fabric / fmax(grants->packets, 1);
        share *= fmax(1 - backoff * DECREASE_GAIN * excess, 0);
        grants->calm_periods = 0;
    } else {
        share += grants->marked ? INCREASE : INCREASE * (1 << grants->calm_periods);
        grants->calm_periods += grants->calm_periods < PERIODS_TO_RECOVER;
    }
    grants->share = fmin(fmax(share, LEAST_SHARE), 1);
    grants->packets = grants->marked = grants->trimmed_in_fabric = grants->trimmed_at_last_hop = 0;
}

/* There is no timer: the periods that have passed are ended when the next packet comes. */
static void watch_fabric(struct grants *grants, const struct spray_config *config,
                         const struct packet *packet, uint64_t now_ns) {
    uint64_t period_ns = (uint64_t)(PERIOD_ROUND_TRIPS * config->base_rtt_ns);
    for (int ended = 0; grants->period_end_ns <= now_ns; ended++) {
        end_period(grants, config->parameters.fabric_backoff);
        grants->period_end_ns =
            period_ns + (ended < 2 * PERIODS_TO_RECOVER ? grants->period_end_ns : now_ns);
    }
    grants->packets++;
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
