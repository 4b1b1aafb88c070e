/*
 * Handles the members' reports, and timeouts. A round is one frame, of data or a probe, together
 * with the reports on it.
 *
 * A negative acknowledgement (NACK) causes a resend to the members that it names. A timeout causes
 * a probe, and further timeouts cause probes whose reports the switches do not merge, which shows
 * who is silent. That member is then suspended: it is pinged until it answers or `patience_ns` has
 * passed. A member that has left the job fails sooner, once its last reports have had time to
 * arrive.
 */
#include "sender.h"

enum {
    MIN_FAILED_TRIES = 8, /* so that one long stall of this process does not fail any member */
    /* Moves each tier's ten bits of entropy by just over half their range. */
    PATH_STEP = 549 << 10 | 549,
    TIMEOUTS_ON_A_DETOUR = 16,
};

static void change_path(struct sender *sender, uint32_t least_timeouts) {
    uint64_t now_ns = sender->self->now_ns;
    if (sender->path_changed_ns &&
        now_ns < sender->path_changed_ns + least_timeouts * pace_timeout_ns(&sender->pace))
        return;
    sender->path_changed_ns = now_ns;
    sender->entropy = (sender->entropy + PATH_STEP) & 0xFFFFF;
    sender->self->stats.path_changes++;
}

static void schedule_ping(struct sender *sender, struct peer *peer) {
    uint64_t now_ns = sender->self->now_ns, wait_ns = (now_ns - peer->suspended_ns) / 8;
    uint64_t most_ns = sender->self->config.patience_ns / 16;
    uint64_t least_ns = pace_timeout_ns(&sender->pace);
    wait_ns = wait_ns > least_ns ? wait_ns : least_ns;
    peer->ping_ns = now_ns + (wait_ns < most_ns ? wait_ns : most_ns) + 1;
    if (peer->ping_ns < sender->ping_ns)
        sender->ping_ns = peer->ping_ns;
}

void want_ping(struct sender *sender, struct peer *peer, bool wanted) {
    sender->pings_due += (uint32_t)(wanted - peer->ping_due);
    peer->ping_due = wanted;
}

static void suspend(struct sender *sender, struct peer *peer, bool full) {
    peer->full = full;
    if (peer->suspended || !peer->first)
        return;
    peer->suspended = true;
    peer->suspended_ns = sender->self->now_ns;
    TAILQ_INSERT_TAIL(&sender->suspended, peer, link);
    schedule_ping(sender, peer);
    if (!full) {
        change_path(sender, 1);
        want_ping(sender, peer, true);
    }
}

static void resume(struct sender *sender, struct peer *peer) {
    if (!peer->suspended)
        return;
    peer->suspended = peer->full = false;
    want_ping(sender, peer, false);
    TAILQ_REMOVE(&sender->suspended, peer, link);
    for (struct part *part = peer->first; part && part->message->begun; part = part->next) {
        struct message *message = part->message;
        for (uint32_t index = 0; index < message->begun; index++) {
            struct packet *packet = message->packets[index];
            if (packet && packet->needs[part - message->parts] != NEED_NOTHING)
                enqueue(sender, packet);
        }
    }
}

void sender_give_up(struct sender *sender, uint16_t rank, enum multicast_outcome outcome) {
    struct peer *peer = &sender->peers[rank];
    if (outcome == MULTICAST_UNREACHABLE && sender->self->roster.departures[rank])
        outcome = sender->self->roster.departures[rank];
    while (peer->first)
        settle_first(sender, peer, outcome);
    resume(sender, peer);
    peer->failed_tries = 0;
}

void sender_on_departure(struct sender *sender, uint16_t rank) {
    struct peer *peer = &sender->peers[rank];
    if (peer->suspended) /* ping it now: the interval may have grown long */
        sender->ping_ns = peer->ping_ns = peer->suspended_ns = sender->self->now_ns;
}

static void count_failed_try(struct sender *sender, struct peer *peer) {
    if (!peer->failed_tries++)
        peer->first_failed_ns = sender->self->now_ns;
}

static bool has_timed_out(const struct sender *sender, const struct peer *peer) {
    const struct multicast *self = sender->self;
    bool has_gone = self->roster.departures[peer - sender->peers];
    uint64_t limit_ns = has_gone ? 0 : self->config.patience_ns;
    return peer->failed_tries >= (has_gone ? 1 : MIN_FAILED_TRIES) &&
           self->now_ns - peer->first_failed_ns >= limit_ns + 2 * pace_timeout_ns(&sender->pace);
}

static void end_round(struct sender *sender, struct round *round) {
    round->awaited = 0;
    pace_on_round_end(&sender->pace, round->sent_ns, round->sent_bytes, sender->self->now_ns);
    sender->self->stats.window = pace_window(&sender->pace);
    while (sender->oldest_round != sender->next_round &&
           !sender->rounds[sender->oldest_round % ROUND_HISTORY].awaited)
        sender->oldest_round++;

    struct packet *packet = find_packet(sender, round->message, round->index);
    if (!packet || --packet->open_rounds)
        return;
    bool has_unanswered = false;
    for (uint32_t i = 0; i < packet->message->part_count; i++) {
        if (packet->needs[i] != NEED_ANSWER)
            continue;
        struct peer *peer = &sender->peers[packet->message->parts[i].rank];
        packet->needs[i] = NEED_PROBE;
        has_unanswered = true;
        count_failed_try(sender, peer);
        bool is_silent =
            !round->merged && packet->timeouts >= 2 && peer->last_report_ns < round->sent_ns;
        if (!peer->suspended && (is_silent || has_timed_out(sender, peer)))
            suspend(sender, peer, false);
    }
    if (has_unanswered) {
        packet->timeouts += packet->timeouts < UINT8_MAX;
        enqueue(sender, packet);
    }
}

enum answer { ANSWER_HAS_IT, ANSWER_LACKS_IT, ANSWER_SOME_LACK_IT };

/* Applies one bit of a report's bitmaps to the members with ids from `low` to below `high`. */
static void apply_report_bit(struct sender *sender, struct round *round,
                             const struct headers *report, uint32_t low, uint32_t high,
                             enum answer answer, uint32_t *covered) {
    struct packet *packet = find_packet(sender, round->message, round->index);
    if (!packet)
        return;
    struct message *message = packet->message;
    bool is_current = round->awaited || (int32_t)(round->number - packet->data_round) >= 0;
    for (uint32_t i = find_part(message, low);
         i < message->part_count && message->parts[i].id < high; i++) {
        if (!set_contains(&sender->self->config, &report->set, message->parts[i].id))
            continue;
        ++*covered;
        if (!(packet = message->packets[round->index]) || packet->needs[i] == NEED_NOTHING)
            continue;
        struct peer *peer = &sender->peers[message->parts[i].rank];
        peer->last_report_ns = sender->self->now_ns;
        if (answer == ANSWER_HAS_IT) {
            peer->failed_tries = 0;
            acknowledge(sender, packet, i);
            if (!peer->full)
                resume(sender, peer);
        } else if (is_current && answer == ANSWER_SOME_LACK_IT) {
            packet->timeouts = packet->timeouts ? packet->timeouts : 1; /* next, ask each leaf */
        } else if (is_current) {
            packet->needs[i] = NEED_DATA;
            packet->timeouts = 0;
            enqueue(sender, packet);
            count_failed_try(sender, peer);
            if (has_timed_out(sender, peer)) /* it answers, but the data never reaches it */
                sender_give_up(sender, message->parts[i].rank, MULTICAST_UNREACHABLE);
        }
    }
}

/* Returns how many members the report covers. */
static uint32_t apply_report(struct sender *sender, struct round *round,
                             const struct headers *report) {
    const struct multicast_config *config = &sender->self->config;
    const uint32_t child_bits[] = {0, config->slot_bits, config->slot_bits + config->leaf_bits, 31};
    uint32_t tier = report->feedback.tier, covered = 0;
    if (tier < 1 || tier > 3)
        return 0;
    bool is_list = report->set.form == MULTICAST_LIST;
    uint32_t span = is_list ? 1 : 1u << child_bits[tier - 1];
    uint32_t first = ((report->feedback.origin - 1u) >> child_bits[tier] << child_bits[tier]) + 1;
    uint64_t bits = report->feedback.received | report->feedback.missing;
    for (bits &= is_list ? (1u << report->set.list.count) - 1 : bits; bits; bits &= bits - 1) {
        uint32_t bit = (uint32_t)__builtin_ctzll(bits);
        uint32_t low = is_list ? report->set.list.ids[bit] : first + bit * span;
        enum answer answer = report->feedback.received >> bit & 1  ? ANSWER_HAS_IT
                             : is_list || tier == 1                ? ANSWER_LACKS_IT
                                                                   : ANSWER_SOME_LACK_IT;
        apply_report_bit(sender, round, report, low, low + span, answer, &covered);
    }
    return covered;
}

void sender_on_report(struct sender *sender, const struct headers *report) {
    struct multicast *self = sender->self;
    struct round *round = &sender->rounds[report->round % ROUND_HISTORY];
    self->stats.reports++;
    self->stats.marked_reports += report->marked;
    if (round->number != report->round || !round->message)
        return;
    pace_on_report(&sender->pace, round->sent_ns, report->marked, self->now_ns);
    if (report->feedback.missing)
        pace_on_loss(&sender->pace);
    if (report->rerouted && report->entropy == sender->entropy)
        change_path(sender, TIMEOUTS_ON_A_DETOUR);
    uint32_t covered = apply_report(sender, round, report);
    if (!round->awaited)
        return;
    if (covered >= round->awaited || !find_packet(sender, round->message, round->index))
        end_round(sender, round);
    else
        round->awaited -= covered;
}

void sender_on_status(struct sender *sender, const struct headers *headers) {
    struct multicast *self = sender->self;
    uint16_t rank = headers->status.rank;
    if (rank >= self->config.world_size || self->roster.ids[rank] != headers->feedback.origin ||
        headers->status.incarnation < self->roster.joined[rank])
        return;
    if (headers->status.incarnation > self->roster.joined[rank]) {
        sender_give_up(sender, rank, MULTICAST_RESTARTED);
        return;
    }
    struct peer *peer = &sender->peers[rank];
    peer->last_report_ns = self->now_ns;
    while (peer->first &&
           (peer->first->message->number <= headers->status.delivered || !peer->first->absent)) {
        peer->failed_tries = 0;
        settle_first(sender, peer, MULTICAST_DELIVERED);
    }
    if (headers->status.condition == CONDITION_LEFT) {
        sender_give_up(sender, rank, MULTICAST_LEFT);
    } else if (headers->status.condition == CONDITION_FULL) {
        peer->failed_tries = 0;
        suspend(sender, peer, true);
    } else if (has_timed_out(sender, peer)) {
        sender_give_up(sender, rank, MULTICAST_UNREACHABLE);
    } else {
        resume(sender, peer);
    }
}

static void ping_suspended(struct sender *sender) {
    sender->ping_ns = UINT64_MAX;
    for (struct peer *peer = TAILQ_FIRST(&sender->suspended), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, link);
        if (peer->ping_ns > sender->self->now_ns) {
            sender->ping_ns = peer->ping_ns < sender->ping_ns ? peer->ping_ns : sender->ping_ns;
        } else if (!peer->first || has_timed_out(sender, peer)) {
            sender_give_up(sender, (uint16_t)(peer - sender->peers), MULTICAST_UNREACHABLE);
        } else {
            if (peer->failed_tries)
                change_path(sender, 1);
            count_failed_try(sender, peer);
            want_ping(sender, peer, true);
            schedule_ping(sender, peer);
        }
    }
}

static uint64_t timeout_at_ns(const struct sender *sender) {
    if (sender->oldest_round == sender->next_round)
        return UINT64_MAX;
    const struct round *oldest = &sender->rounds[sender->oldest_round % ROUND_HISTORY];
    return oldest->sent_ns + pace_timeout_ns(&sender->pace);
}

void sender_on_timer(struct sender *sender) {
    uint64_t now_ns = sender->self->now_ns;
    sender->paced = false;
    while (timeout_at_ns(sender) <= now_ns)
        end_round(sender, &sender->rounds[sender->oldest_round % ROUND_HISTORY]);
    if (sender->ping_ns <= now_ns)
        ping_suspended(sender);
}

uint64_t sender_deadline_ns(const struct sender *sender) {
    uint64_t deadline_ns = timeout_at_ns(sender);
    if (sender->paced && sender->pace.next_send_ns < deadline_ns)
        deadline_ns = sender->pace.next_send_ns;
    return sender->ping_ns < deadline_ns ? sender->ping_ns : deadline_ns;
}
