/*
 * Ultra Ethernet's network-signal congestion control (NSCC), with the rules and constants of its
 * simulator, uet-htsim. The sender moves one window for all paths, by marks and by queueing delay:
 *
 *                  delay below the target                  delay at or above it
 *   no mark        increase, more the lower the delay      increase by a fixed amount
 *   mark           nothing: only that path is busy         decrease, by the average delay
 *
 * Those steps are too slow for an incast. So a flow that meets loss or a very long delay, and gets
 * little through, sets its window to what did get through. That is quick adaptation.
 */
#include "window.h"

/* The increases are for a network of this BDP and round trip, and scale with the real ones. */
static const double REFERENCE_BDP_BYTES = 150e3, REFERENCE_RTT_NS = 12e3;

/* In packets for each round trip. */
static const double PROPORTIONAL_INCREASE = 4, FAIR_INCREASE = 5, STEADY_INCREASE = 0.15;
static const double FAST_INCREASE = 0.25; /* of the window, in each round trip */
static const double DECREASE_GAIN = 0.8, DEEPEST_DECREASE = 0.5;
static const double DELAY_GAIN = 0.0125;
static const double PACKETS_AN_ADJUSTMENT = 8;
static const double VERY_LONG_DELAY = 4;    /* in targets */
static const double LITTLE_THROUGH = 0.125; /* of the largest window */

static double target_ns(const struct spray_config *config) {
    return config->parameters.target_delay * config->base_rtt_ns;
}

static double scale_of(const struct spray_config *config) {
    return bdp_bytes(config, config->base_rtt_ns) / REFERENCE_BDP_BYTES;
}

static double largest(const struct window *window) {
    const struct spray_config *config = window->config;
    return window_bytes(config, config->parameters.max_window, window->base_rtt_ns);
}

static void resize(struct window *window, double bytes) {
    double one_packet = line_bytes_of(window->config->payload_bytes);
    window->nscc.window = fmax(fmin(bytes, largest(window)), one_packet);
}

static void average_in(struct nscc *nscc, double delay_ns) {
    nscc->average_delay_ns += DELAY_GAIN * (delay_ns - nscc->average_delay_ns);
}

/* Returns whether it has dealt with this signal, so that the ordinary rules must not. */
static bool adapt_quickly(struct window *window, double bytes, bool is_congested, bool is_very_late,
                          uint64_t now_ns) {
    struct nscc *nscc = &window->nscc;
    nscc->bytes_to_ignore -= bytes;
    bool is_handled = is_congested && nscc->bytes_to_ignore > 0; /* sent before the last cut */
    if (!is_handled && now_ns > nscc->period_end_ns) {
        is_handled = nscc->period_end_ns && (nscc->has_met_loss || is_very_late) &&
                     nscc->achieved_bytes < LITTLE_THROUGH * largest(window);
        if (is_handled) {
            resize(window, nscc->achieved_bytes);
            nscc->bytes_to_ignore = window->flying_bytes;
            nscc->has_met_loss = false;
        }
        nscc->achieved_bytes = 0;
        nscc->period_end_ns = now_ns + window->base_rtt_ns + (uint64_t)target_ns(window->config);
    }
    if (is_handled)
        nscc->saved_increase = nscc->unadjusted_bytes = 0;
    return is_handled;
}

static void increase_below_target(struct window *window, double bytes, double delay_ns) {
    const struct spray_config *config = window->config;
    struct nscc *nscc = &window->nscc;
    /* With a target above the reference's round trip, as in an emulated network, the increase would
     * grow as the square of the path's length. So there the delays count relative to the target. */
    double unit_ns = fmax(REFERENCE_RTT_NS, target_ns(config));
    bool is_undelayed = delay_ns < unit_ns / 12;
    nscc->undelayed_bytes = is_undelayed ? nscc->undelayed_bytes + bytes : 0;
    if (nscc->undelayed_bytes > nscc->window)
        resize(window, nscc->window + FAST_INCREASE * scale_of(config) * bytes);
    else
        nscc->saved_increase +=
            PROPORTIONAL_INCREASE * bytes * (target_ns(config) - delay_ns) / unit_ns;
}

static void decrease(struct window *window, uint64_t now_ns) {
    struct nscc *nscc = &window->nscc;
    double excess_ns = nscc->average_delay_ns - target_ns(window->config);
    nscc->undelayed_bytes = 0;
    if (excess_ns <= 0 || now_ns - nscc->decreased_ns <= window->base_rtt_ns)
        return;
    nscc->decreased_ns = now_ns;
    double share = fmin(DECREASE_GAIN * excess_ns / nscc->average_delay_ns, DEEPEST_DECREASE);
    resize(window, nscc->window * (1 - share));
}

/* Applies the increases that have been saved up, every few packets or once a round trip. */
static void adjust(struct window *window, uint64_t now_ns) {
    const struct spray_config *config = window->config;
    struct nscc *nscc = &window->nscc;
    bool is_new_round = now_ns - nscc->adjusted_ns >= config->base_rtt_ns;
    if (!is_new_round &&
        nscc->unadjusted_bytes <= PACKETS_AN_ADJUSTMENT * line_bytes_of(config->payload_bytes))
        return;
    double packets = nscc->saved_increase / nscc->window + is_new_round * STEADY_INCREASE;
    resize(window, nscc->window + packets * config->payload_bytes * scale_of(config));
    nscc->saved_increase = nscc->unadjusted_bytes = 0;
    if (is_new_round)
        nscc->adjusted_ns = now_ns;
}

static void on_ack(struct window *window, const struct window_ack *ack, uint64_t now_ns) {
    struct nscc *nscc = &window->nscc;
    double delay_ns = ack->rtt_ns ? ack->rtt_ns - window->base_rtt_ns : nscc->average_delay_ns;
    bool is_late = delay_ns >= target_ns(window->config);
    /* A late packet with no mark met a queue that has since drained, so it counts for little. */
    if (ack->rtt_ns)
        average_in(nscc, is_late && !ack->marked ? window->base_rtt_ns / 4.0 : delay_ns);
    nscc->achieved_bytes += ack->bytes;
    nscc->unadjusted_bytes += ack->bytes;
    resize(window, nscc->window); /* the base round trip may have fallen */

    bool is_very_late = delay_ns > VERY_LONG_DELAY * target_ns(window->config);
    if (adapt_quickly(window, ack->bytes, ack->marked, is_very_late, now_ns))
        return;
    if (!ack->marked && is_late)
        nscc->saved_increase += FAIR_INCREASE * ack->bytes;
    else if (!ack->marked)
        increase_below_target(window, ack->bytes, delay_ns);
    else if (is_late)
        decrease(window, now_ns);
    adjust(window, now_ns);
}

static void on_loss(struct window *window, uint32_t bytes, uint64_t now_ns) {
    const struct spray_config *config = window->config;
    /* This rule is Treadle's own. A window cannot shrink below one packet, and a thousand senders
     * that each try again at once would fill half of the link with trimmed headers. */
    if (window->nscc.window <= line_bytes_of(config->payload_bytes))
        window->paused_until_ns =
            now_ns + (uint64_t)(config->parameters.resend_pause * config->base_rtt_ns);

    average_in(&window->nscc, config->base_rtt_ns); /* what a full queue would have taken */
    window->nscc.has_met_loss = true;
    if (!adapt_quickly(window, bytes, true, false, now_ns))
        resize(window, window->nscc.window - bytes);
}

/* A queue pair keeps its window from one message to the next. */
static void on_message(struct window *window, uint64_t now_ns) {
    const struct spray_config *config = window->config;
    if (window->nscc.window)
        return;
    resize(window, window_bytes(config, config->parameters.initial_window, config->base_rtt_ns));
    window->nscc.adjusted_ns = now_ns;
}

static double limit(const struct window *window) { return window->nscc.window; }

const struct window_algorithm NSCC = {
    .limit = limit, .on_message = on_message, .on_ack = on_ack, .on_loss = on_loss};
