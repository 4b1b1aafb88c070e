/*
 * What a sender learns from replies, and from their lack. It finds a loss in one of four ways,
 * from the quickest to the slowest:
 *
 *   a NACK       says that a switch trimmed the packet
 *   an ACK       of a later packet shows that this one is overdue: see scoreboard.h
 *   a probe      brings such an ACK, when there is no later packet or the ACKs were lost
 *   a timeout    has everything sent again, and in the end fails the queue pair
 */
#include "sender.h"

enum { RTT_GAIN_LOG2 = 3, MAX_DOUBLINGS = 20 };

static void note_progress(struct sender *sender, uint64_t now_ns) {
    sender->progress_ns = sender->active_ns = now_ns;
    sender->timeouts_in_a_row = sender->probes = 0;
    sender->is_losing = false;
}

static void learn_of_path(struct spray *nic, struct sender *sender, const struct record *record,
                          enum path_news news, uint64_t now_ns) {
    entropy_learn(&sender->entropy, &nic->config, record->entropy, news, now_ns);
}

static void resend_later(struct spray *nic, struct sender *sender, uint64_t number,
                         enum path_news news, uint64_t now_ns) {
    struct record *record = scoreboard_find(&sender->board, (int64_t)number);
    uint32_t bytes = line_bytes_of(record->payload_bytes);
    learn_of_path(nic, sender, record, news, now_ns);
    record->was_presumed_lost = news == PATH_LOST;
    sender->is_losing |= news == PATH_LOST;
    TELL_WINDOW(nic, on_loss, sender, bytes, now_ns);
    if (news == PATH_LOST)
        TELL_WINDOW(nic, on_vanished, sender, bytes);
    scoreboard_settle(&sender->board, number, TO_RESEND);
    sender->window.backlog_bytes += bytes;
}

/* Returns the record of the packet that a reply names, unless that has been sent again since. */
static struct record *answered_by(const struct sender *sender, const struct packet *reply) {
    struct record *record =
        scoreboard_find(&sender->board, unwrap(reply->number, sender->board.acked));
    return record && record->serial == reply->serial ? record : NULL;
}

static void on_nack(struct spray *nic, struct sender *sender, const struct packet *nack,
                    uint64_t now_ns) {
    COUNT(nic, sender, naks, 1);
    COUNT(nic, sender, trimmed_packets, 1);
    const struct record *record = answered_by(sender, nack);
    if (!record || record->fate != IN_FLIGHT)
        return;
    enum path_news news = !(nack->flags & AT_LAST_HOP) ? PATH_TRIMMED
                          : nack->flags & WAS_MARKED   ? PATH_MARKED
                                                       : PATH_CLEAR;
    resend_later(nic, sender, (uint64_t)unwrap(nack->number, sender->board.acked), news, now_ns);
    note_progress(sender, now_ns);
}

/* Returns the round trip of the transmission that an ACK answers, or 0 if that is not known. */
static uint64_t measure_rtt(struct sender *sender, const struct packet *ack, uint64_t now_ns) {
    bool is_of_probe = ack->flags & ANSWERS_PROBE;
    const struct record *record = is_of_probe ? NULL : answered_by(sender, ack);
    if (is_of_probe ? ack->serial != sender->probe_serial : !record)
        return 0;
    uint64_t sent_ns = record ? record->sent_ns : sender->probe_sent_ns;
    if (now_ns - sent_ns <= ack->held_ns)
        return 0;
    uint64_t rtt_ns = now_ns - sent_ns - ack->held_ns;
    scoreboard_on_delivery(&sender->board, sent_ns, rtt_ns);
    if (is_of_probe) /* it is short, and so quicker than data */
        return 0;
    sender->smoothed_rtt_ns += (int64_t)(rtt_ns - sender->smoothed_rtt_ns) >> RTT_GAIN_LOG2;
    sender->window.base_rtt_ns = earlier(sender->window.base_rtt_ns, rtt_ns);
    return rtt_ns;
}

/* Returns the packet's bytes on the line, or 0 if it was acknowledged before. */
static uint32_t acknowledge(struct spray *nic, struct sender *sender, int64_t number,
                            const struct packet *ack, uint64_t now_ns) {
    struct scoreboard *board = &sender->board;
    const struct record *record = scoreboard_find(board, number);
    if (!record || record->fate == ACKNOWLEDGED)
        return 0;
    uint32_t bytes = line_bytes_of(record->payload_bytes);
    bool is_too_soon = now_ns - record->sent_ns < sender->window.base_rtt_ns;
    if (record->was_presumed_lost && (record->fate == TO_RESEND || is_too_soon)) {
        board->allowance_ns += nic->config.base_rtt_ns / 4; /* the first one arrived after all */
    } else {
        bool marked = ack->flags & WAS_MARKED && (uint32_t)number == ack->number;
        learn_of_path(nic, sender, record, marked ? PATH_MARKED : PATH_CLEAR, now_ns);
        if (record->was_presumed_lost) /* and rightly so */
            board->allowance_ns = later(board->allowance_ns / 2, 2 * ack_delay_ns(nic));
    }
    if (record->fate == TO_RESEND)
        sender->window.backlog_bytes -= bytes;
    COUNT(nic, sender, acked_bytes, record->payload_bytes);
    scoreboard_settle(board, (uint64_t)number, ACKNOWLEDGED);
    return bytes;
}

static void on_ack(struct spray *nic, struct sender *sender, const struct packet *ack,
                   uint64_t now_ns) {
    int64_t in_order = unwrap(ack->total, sender->board.acked);
    if (in_order < 0 || in_order > (int64_t)sender->board.sent)
        return;
    struct window_ack news = {.rtt_ns = measure_rtt(sender, ack, now_ns),
                              .marked = ack->flags & WAS_MARKED};
    while ((int64_t)sender->board.acked < in_order)
        news.bytes += acknowledge(nic, sender, (int64_t)sender->board.acked, ack, now_ns);
    for (uint32_t word = 0; word < ack->word_count; word++) {
        int64_t first = (in_order / WORD_BITS + ack->first_word + word) * WORD_BITS;
        for (uint64_t bits = load_word(ack->words, word); bits; bits &= bits - 1)
            news.bytes += acknowledge(nic, sender, first + __builtin_ctzll(bits), ack, now_ns);
    }
    if (news.bytes)
        note_progress(sender, now_ns);
    if (news.bytes || news.rtt_ns)
        TELL_WINDOW(nic, on_ack, sender, &news, now_ns);
}

static void on_credit(struct spray *nic, struct sender *sender, const struct packet *credit,
                      uint64_t now_ns) {
    int64_t granted = unwrap(credit->total, sender->granted_credit);
    if (granted > (int64_t)sender->granted_credit) {
        sender->granted_credit = (uint64_t)granted;
        TELL_WINDOW(nic, on_credit, sender, sender->granted_credit);
    }
    /* To wait for one's turn at a receiver that answers is no failure, however long it takes. */
    if (!sender->board.flying_bytes && !sender->is_losing)
        note_progress(sender, now_ns);
}

void sender_on_reply(struct spray *nic, const struct packet *reply, uint64_t now_ns) {
    struct sender *sender = sender_find(nic, reply->peer_ip, reply->queue_pair);
    if (!sender)
        return;
    nic->recent_sender = sender;
    if (reply->kind == ACK)
        on_ack(nic, sender, reply, now_ns);
    else if (reply->kind == NACK)
        on_nack(nic, sender, reply, now_ns);
    else
        on_credit(nic, sender, reply, now_ns);
    if (sender_complete(nic, sender, now_ns))
        sender_schedule(nic, sender, now_ns);
}

static uint64_t loss_deadline_ns(struct sender *sender) {
    uint64_t base_ns = earlier(sender->window.base_rtt_ns, sender->smoothed_rtt_ns);
    return scoreboard_loss_deadline_ns(&sender->board, sender->smoothed_rtt_ns - base_ns);
}

/* With packets in flight it probes for an ACK, and otherwise for credit. Waits for credit are long
 * in an incast, and so the time between those requests never shrinks again. */
static uint64_t probe_deadline_ns(const struct spray *nic, const struct sender *sender) {
    bool is_for_ack = sender->board.flying_bytes;
    if (!is_for_ack && sender->asked_credit <= sender->granted_credit)
        return UINT64_MAX;
    uint8_t doublings = is_for_ack ? sender->probes : sender->requests;
    /* Where a link may be dead, it does not wait to see whether its last packets were lost too. */
    if (is_for_ack && !doublings && !sender->window.backlog_bytes &&
        entropy_is_wary(&sender->entropy, sender->active_ns))
        return sender->active_ns + ack_delay_ns(nic) + 1;
    uint64_t wait_ns = later(sender->smoothed_rtt_ns, sender->board.delivered_rtt_ns);
    wait_ns += 2 * ack_delay_ns(nic);
    for (; doublings > 1 && wait_ns < sender->timeout_ns; doublings--)
        wait_ns *= 2;
    return sender->active_ns + earlier(wait_ns, sender->timeout_ns / 2);
}

void sender_set_alarm(struct spray *nic, struct sender *sender, uint64_t now_ns) {
    bool is_held_back = sender->window.backlog_bytes && !sender->is_ready;
    if (!sender->board.flying_bytes && !is_held_back) {
        heap_cancel(&nic->alarms, &sender->alarm);
        return;
    }
    if (!sender->alarm.place && !sender->is_losing)
        sender->progress_ns = now_ns;
    uint64_t due_ns = earlier(loss_deadline_ns(sender), probe_deadline_ns(nic, sender));
    if (sender->window.paused_until_ns > now_ns)
        due_ns = earlier(due_ns, sender->window.paused_until_ns);
    heap_set(&nic->alarms, &sender->alarm,
             earlier(due_ns, sender->progress_ns + sender->timeout_ns));
}

static void on_alarm(struct spray *nic, struct sender *sender, uint64_t now_ns) {
    bool has_timed_out = sender->progress_ns + sender->timeout_ns <= now_ns;
    if (has_timed_out) {
        COUNT(nic, sender, timeouts, 1);
        if (sender->timeouts_in_a_row++ >= nic->config.retries) {
            sender_fail(nic, sender, now_ns);
            return;
        }
        sender->progress_ns = now_ns;
    }
    for (uint64_t oldest; scoreboard_oldest(&sender->board, &oldest) &&
                          (has_timed_out || loss_deadline_ns(sender) <= now_ns);) {
        resend_later(nic, sender, oldest, PATH_LOST, now_ns);
        sender->active_ns = now_ns;
    }
    if (probe_deadline_ns(nic, sender) <= now_ns) {
        bool is_for_ack = sender->board.flying_bytes;
        uint8_t *doublings = is_for_ack ? &sender->probes : &sender->requests;
        *doublings += *doublings < MAX_DOUBLINGS;
        sender_ask(nic, sender, is_for_ack ? PROBE : REQUEST, now_ns);
    }
    sender_schedule(nic, sender, now_ns);
}

void senders_on_timer(struct spray *nic, uint64_t now_ns) {
    while (senders_deadline_ns(nic) <= now_ns)
        on_alarm(nic, OWNER_OF(nic->alarms.alarms[1], struct sender, alarm), now_ns);
}

uint64_t senders_deadline_ns(const struct spray *nic) {
    return nic->alarms.count ? nic->alarms.alarms[1]->due_ns : UINT64_MAX;
}
