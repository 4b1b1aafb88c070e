#include "scoreboard.h"

#include "window.h"

struct transmission {
    uint32_t number;
    uint16_t serial;
};

static struct record *record_at(const struct scoreboard *board, uint64_t number) {
    return ring_at(&board->records, sizeof(struct record), number);
}

struct record *scoreboard_find(const struct scoreboard *board, int64_t number) {
    bool is_open = number >= (int64_t)board->acked && number < (int64_t)board->sent;
    return is_open ? record_at(board, (uint64_t)number) : NULL;
}

uint64_t scoreboard_next(struct scoreboard *board) {
    if (!board->to_resend)
        return board->sent;
    if (board->resend_from < board->acked)
        board->resend_from = board->acked;
    while (record_at(board, board->resend_from)->fate != TO_RESEND)
        board->resend_from++;
    return board->resend_from;
}

bool scoreboard_on_send(struct scoreboard *board, uint64_t number, struct record record) {
    struct transmission *transmission;
    if (!ring_reserve(&board->records, sizeof record, board->acked, number) ||
        !(transmission = fifo_push(&board->transmissions, sizeof *transmission)))
        return false;
    *transmission = (struct transmission){(uint32_t)number, record.serial};
    if (number == board->sent) {
        board->sent++;
    } else {
        board->to_resend--;
        record.was_presumed_lost = record_at(board, number)->was_presumed_lost;
    }
    *record_at(board, number) = record;
    board->flying_bytes += line_bytes_of(record.payload_bytes);
    return true;
}

void scoreboard_settle(struct scoreboard *board, uint64_t number, enum fate fate) {
    struct record *record = record_at(board, number);
    if (record->fate == IN_FLIGHT)
        board->flying_bytes -= line_bytes_of(record->payload_bytes);
    else
        board->to_resend--;
    record->fate = fate;
    if (fate == TO_RESEND && (!board->to_resend++ || number < board->resend_from))
        board->resend_from = number;
    while (board->acked < board->sent && record_at(board, board->acked)->fate == ACKNOWLEDGED)
        board->acked++;
}

void scoreboard_on_delivery(struct scoreboard *board, uint64_t sent_ns, uint64_t rtt_ns) {
    if (sent_ns >= board->delivered_sent_ns) {
        board->delivered_sent_ns = sent_ns;
        board->delivered_rtt_ns = rtt_ns;
    }
}

bool scoreboard_oldest(struct scoreboard *board, uint64_t *number) {
    struct fifo *all = &board->transmissions;
    for (; !fifo_empty(all); all->first++) {
        const struct transmission *oldest = ring_at(&all->ring, sizeof *oldest, all->first);
        *number = (uint64_t)unwrap(oldest->number, board->acked);
        const struct record *record = scoreboard_find(board, (int64_t)*number);
        if (record && record->fate == IN_FLIGHT && record->serial == oldest->serial)
            return true;
    }
    return false;
}

uint64_t scoreboard_loss_deadline_ns(struct scoreboard *board, uint64_t queueing_ns) {
    uint64_t number;
    if (!scoreboard_oldest(board, &number))
        return UINT64_MAX;
    uint64_t sent_ns = record_at(board, number)->sent_ns;
    if (sent_ns >= board->delivered_sent_ns)
        return UINT64_MAX;
    return sent_ns + board->delivered_rtt_ns + board->allowance_ns + queueing_ns;
}

void scoreboard_free(struct scoreboard *board) {
    free(board->records.items);
    free(board->transmissions.ring.items);
}
