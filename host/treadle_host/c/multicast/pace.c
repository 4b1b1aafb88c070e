#include "pace.h"

enum { WIRE_OVERHEAD_BYTES = 24, LEAST_FIRST_WINDOW = 16 };

static const double CONGESTION_GAIN = 1.0 / 8;

static double clamp(double value, double low, double high) {
    value = value < low ? low : value;
    return value > high ? high : value;
}

void pace_init(struct pace *pace, const struct multicast_config *config) {
    double path_packets = 1e-9 * (double)config->round_trip_ns * (double)config->rate_bps / 8 /
                          config->mtu;
    *pace = (struct pace){
        .config = config,
        .rtt_ns = config->round_trip_ns,
        .rtt_spread_ns = config->round_trip_ns / 4,
        .window = clamp(path_packets + LEAST_FIRST_WINDOW, 1, config->window),
        .share = share_new(config->rate_bps, config->round_trip_ns, 1),
        .congestion = 1,
        .slow_start = true,
    };
}

bool pace_has_room(const struct pace *pace) {
    uint64_t mtu = pace->config->mtu;
    return pace->in_flight + 1 <= pace->window &&
           pace->sent_bytes - pace->passed_bytes < mtu * share_window(&pace->share, (uint32_t)mtu);
}

uint32_t pace_window(const struct pace *pace) {
    return (uint32_t)clamp(pace->window, 1, share_window(&pace->share, pace->config->mtu));
}

/*
 * The retransmission timeout. It needs no exponential backoff: a timeout sends only a small probe,
 * and a late report still gives a round-trip sample.
 */
uint64_t pace_timeout_ns(const struct pace *pace) {
    uint64_t margin_ns = 4 * pace->rtt_spread_ns, least_ns = pace->config->round_trip_ns / 4;
    return pace->rtt_ns + (margin_ns > least_ns ? margin_ns : least_ns);
}

void pace_on_send(struct pace *pace, uint32_t bytes, uint64_t now_ns) {
    uint64_t credit_ns = pace->config->round_trip_ns * 4; /* makes up for a late wake-up */
    if (pace->next_send_ns + credit_ns < now_ns)
        pace->next_send_ns = now_ns - credit_ns;
    pace->next_send_ns += (bytes + WIRE_OVERHEAD_BYTES) * 8000000000ull / pace->config->rate_bps;
    share_on_send(&pace->share, bytes, now_ns);
    if (pace->next_send_ns < pace->share.next_send_ns)
        pace->next_send_ns = pace->share.next_send_ns;
    pace->sent_bytes += bytes;
    if (++pace->in_flight > pace->interval.most_in_flight)
        pace->interval.most_in_flight = pace->in_flight;
}

void pace_on_report(struct pace *pace, uint64_t sent_ns, bool marked, uint64_t now_ns) {
    uint64_t rtt_ns = now_ns - sent_ns;
    if (!pace->least_rtt_ns || rtt_ns < pace->least_rtt_ns)
        pace->least_rtt_ns = rtt_ns;
    uint64_t error_ns = rtt_ns > pace->rtt_ns ? rtt_ns - pace->rtt_ns : pace->rtt_ns - rtt_ns;
    pace->rtt_spread_ns = (7 * pace->rtt_spread_ns + error_ns) / 8;
    pace->rtt_ns = (7 * pace->rtt_ns + rtt_ns) / 8;
    pace->interval.answered = true;
    if (marked)
        share_on_mark(&pace->share, sent_ns, now_ns);
}

static bool queues_are_long(const struct pace *pace) {
    return pace->rtt_ns > pace->least_rtt_ns + 2 * pace->config->round_trip_ns;
}

/* Over many members' links some loss is normal. It means congestion only together with delay. */
void pace_on_loss(struct pace *pace) { pace->interval.congested |= queues_are_long(pace); }

void pace_on_round_end(struct pace *pace, uint64_t sent_ns, uint64_t sent_bytes, uint64_t now_ns) {
    pace->in_flight--;
    if (pace->passed_bytes < sent_bytes)
        pace->passed_bytes = sent_bytes;
    if (sent_ns < pace->interval.began_ns)
        return;
    pace->congestion += CONGESTION_GAIN * (pace->interval.congested - pace->congestion);
    double used = clamp(pace->interval.most_in_flight + 1, 1, pace->window);
    if (pace->interval.congested) {
        pace->window = used * (1 - pace->congestion / 2);
        pace->slow_start = false;
    } else if (!pace->interval.answered) { /* a stall or a dead path: it says nothing of capacity */
        pace->window = clamp(pace->window / 2, LEAST_FIRST_WINDOW, pace->window);
    } else if (used == pace->window && !(pace->slow_start && queues_are_long(pace))) {
        pace->window += pace->slow_start ? pace->window : 1;
    }
    pace->window = clamp(pace->window, 1, pace->config->window);
    pace->interval.began_ns = now_ns;
    pace->interval.most_in_flight = pace->in_flight;
    pace->interval.answered = pace->interval.congested = false;
}
