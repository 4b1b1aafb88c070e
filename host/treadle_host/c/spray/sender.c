/* Opens and closes senders, and gives the line to those that may send, a packet each in turn. */
#include "sender.h"

struct sender *sender_find(const struct spray *nic, uint32_t peer_ip, uint32_t queue_pair) {
    uint64_t key = queue_pair_key(peer_ip, queue_pair);
    struct sender *sender;
    FIND_QUEUE_PAIR(nic->senders, nic->recent_sender, key, sender);
    return sender;
}

static struct sender *open_sender(struct spray *nic, uint64_t key, uint16_t source_port,
                                  uint64_t timeout_ns) {
    struct sender *sender = calloc(1, sizeof *sender);
    if (!sender)
        return NULL;
    sender->key = key;
    sender->first_entropy = (uint8_t)source_port;
    sender->timeout_ns = timeout_ns;
    sender->window.config = &nic->config;
    sender->window.base_rtt_ns = sender->smoothed_rtt_ns = nic->config.base_rtt_ns;
    sender->board.allowance_ns = nic->config.base_rtt_ns;
    if (heap_reserve(&nic->alarms, HASH_COUNT(nic->senders) + 1))
        HASH_ADD(hh, nic->senders, key, sizeof key, sender);
    keep_chains_short(sender->hh.tbl);
    if (sender->hh.tbl)
        return sender;
    free(sender);
    return NULL;
}

static void set_ready(struct spray *nic, struct sender *sender, bool is_ready) {
    if (is_ready && !sender->is_ready)
        TAILQ_INSERT_TAIL(&nic->ready, sender, turn);
    else if (sender->is_ready && !is_ready)
        TAILQ_REMOVE(&nic->ready, sender, turn);
    sender->is_ready = is_ready;
}

static void close_sender(struct spray *nic, struct sender *sender) {
    HASH_DEL(nic->senders, sender);
    nic->recent_sender = NULL;
    set_ready(nic, sender, false);
    heap_cancel(&nic->alarms, &sender->alarm);
    free(sender->outbox.messages.ring.items);
    scoreboard_free(&sender->board);
    entropy_free(&sender->entropy);
    free(sender);
}

void senders_close(struct spray *nic) {
    while (nic->senders)
        close_sender(nic, nic->senders);
}

static void retire_oldest(struct spray *nic, struct sender *sender, enum nic_outcome outcome,
                          uint64_t now_ns) {
    completions_add(&nic->completions, &nic->engine, sender->key,
                    outbox_retire(&sender->outbox, outcome, &sender->counters, now_ns));
}

bool sender_complete(struct spray *nic, struct sender *sender, uint64_t now_ns) {
    const struct message *oldest;
    while ((oldest = outbox_oldest(&sender->outbox)) && oldest->end <= sender->board.acked)
        retire_oldest(nic, sender, NIC_SENT, now_ns);
    if (oldest || !sender->outbox.has_last)
        return true;
    close_sender(nic, sender);
    return false;
}

void sender_fail(struct spray *nic, struct sender *sender, uint64_t now_ns) {
    while (outbox_oldest(&sender->outbox))
        retire_oldest(nic, sender, NIC_FAILED, now_ns);
    close_sender(nic, sender);
}

/* The algorithm's limit, within the configured cap. The cap always lets one packet be in flight. */
static double limit_bytes(const struct spray *nic, struct sender *sender) {
    const struct spray_config *config = &nic->config;
    double limit = nic->algorithm->limit(window_of(sender));
    if (!config->window_bytes)
        return limit;
    double packets = fmax(floor((double)config->window_bytes / config->payload_bytes), 1);
    return fmin(limit, packets * line_bytes_of(config->payload_bytes));
}

static bool may_send(const struct spray *nic, struct sender *sender) {
    struct scoreboard *board = &sender->board;
    uint64_t number = scoreboard_next(board);
    if (number == sender->outbox.packets || number - board->acked >= MAX_PACKET_SPAN)
        return false;
    struct segment next = outbox_segment(&sender->outbox, number, nic->config.payload_bytes);
    return board->flying_bytes + line_bytes_of(next.bytes) <= limit_bytes(nic, sender);
}

static uint64_t wanted_credit(const struct spray *nic, struct sender *sender) {
    return nic->algorithm->wanted_credit ? nic->algorithm->wanted_credit(window_of(sender)) : 0;
}

/* Returns a packet with the fields that all of a sender's have. It takes a serial number. */
static struct packet new_packet(struct spray *nic, struct sender *sender, enum kind kind,
                                uint8_t entropy, uint64_t now_ns) {
    enum { FIRST_FLOW_TAG = 0xC0, FLOW_TAGS = 64 }; /* which make the ports from 49152 up */
    uint32_t queue_pair = (uint32_t)sender->key, tag = FIRST_FLOW_TAG + queue_pair % FLOW_TAGS;
    sender->asked_credit = wanted_credit(nic, sender);
    sender->active_ns = now_ns;
    return (struct packet){
        .kind = kind,
        .peer_ip = (uint32_t)(sender->key >> 32),
        .queue_pair = queue_pair,
        .source_port = (uint16_t)(tag << 8 | (uint8_t)(sender->first_entropy + entropy)),
        .serial = sender->serial++,
        .total = (uint32_t)sender->asked_credit,
    };
}

void sender_ask(struct spray *nic, struct sender *sender, enum kind kind, uint64_t now_ns) {
    uint8_t entropy = entropy_next(&sender->entropy, &nic->config, now_ns);
    struct packet packet = new_packet(nic, sender, kind, entropy, now_ns);
    send_control(nic, &packet);
    if (kind == PROBE) {
        sender->probe_serial = packet.serial;
        sender->probe_sent_ns = now_ns;
    }
}

void sender_schedule(struct spray *nic, struct sender *sender, uint64_t now_ns) {
    set_ready(nic, sender, now_ns >= sender->window.paused_until_ns && may_send(nic, sender));
    /* Data says how much credit is wanted. If none can go, and none is coming, a request must. */
    if (!sender->is_ready && sender->asked_credit <= sender->granted_credit &&
        wanted_credit(nic, sender) > sender->granted_credit)
        sender_ask(nic, sender, REQUEST, now_ns);
    sender_set_alarm(nic, sender, now_ns);
}

int spray_send(struct spray *nic, uint32_t peer_ip, uint32_t queue_pair, uint16_t source_port,
               uint64_t timeout_ns, uint64_t size_bytes, bool last, uint64_t now_ns) {
    if (queue_pair < NIC_FIRST_QUEUE_PAIR || queue_pair > NIC_LAST_QUEUE_PAIR)
        return EINVAL;
    if (size_bytes > OFFSET_MASK)
        return EMSGSIZE;
    struct sender *sender = sender_find(nic, peer_ip, queue_pair);
    if (!sender &&
        !(sender = open_sender(nic, queue_pair_key(peer_ip, queue_pair), source_port, timeout_ns)))
        return ENOMEM;
    uint64_t packets_before = sender->outbox.packets;
    int error = outbox_post(&sender->outbox, NULL, size_bytes, nic->config.payload_bytes, last);
    if (error)
        return error;
    TELL_WINDOW(nic, on_message, sender, now_ns);
    sender->window.backlog_bytes +=
        size_bytes + (sender->outbox.packets - packets_before) * line_bytes_of(0);
    sender_schedule(nic, sender, now_ns);
    return 0;
}

/* A receiver waits for `ack_every` packets, or for a while. That would starve a small window. */
static bool needs_prompt_ack(const struct spray *nic, struct sender *sender) {
    double packet_bytes = line_bytes_of(nic->config.payload_bytes);
    double limit = limit_bytes(nic, sender);
    return limit < 4 * nic->config.ack_every * packet_bytes &&
           sender->board.flying_bytes + packet_bytes > limit;
}

/* Writes a ready sender's next packet. Returns false when memory is short. */
static bool send_data(struct spray *nic, struct sender *sender, struct engine_frame *frame,
                      uint64_t now_ns) {
    uint64_t number = scoreboard_next(&sender->board);
    bool is_resent = number < sender->board.sent;
    struct segment segment = outbox_segment(&sender->outbox, number, nic->config.payload_bytes);
    struct record record = {.sent_ns = now_ns,
                            .serial = sender->serial,
                            .payload_bytes = (uint16_t)segment.bytes,
                            .entropy = entropy_next(&sender->entropy, &nic->config, now_ns)};
    if (!scoreboard_on_send(&sender->board, number, record))
        return false;
    sender->window.backlog_bytes -= line_bytes_of(segment.bytes);
    TELL_WINDOW(nic, on_send, sender, line_bytes_of(segment.bytes));
    COUNT(nic, sender, sent_packets, 1);
    COUNT(nic, sender, resent_packets, is_resent);

    struct packet packet = new_packet(nic, sender, DATA, record.entropy, now_ns);
    packet.number = (uint32_t)number;
    packet.offset = segment.offset & OFFSET_MASK;
    packet.payload_bytes = segment.bytes;
    packet.flags = (segment.ends_message ? ENDS_MESSAGE : 0) |
                   (!number || is_resent || needs_prompt_ack(nic, sender) ? WANTS_ACK : 0);
    frame->length = wire_write(frame->data, &nic->config, &packet);
    frame->stored = DATA_HEADER_BYTES;
    frame->flow = packet.queue_pair - 1;

    set_ready(nic, sender, false); /* so that it goes to the back of the line */
    sender_schedule(nic, sender, now_ns);
    return true;
}

bool senders_next_frame(struct spray *nic, struct engine_frame *frame, uint64_t now_ns) {
    for (struct sender *sender; (sender = TAILQ_FIRST(&nic->ready));) {
        if (send_data(nic, sender, frame, now_ns))
            return true;
        sender_fail(nic, sender, now_ns);
    }
    return false;
}

uint32_t senders_list_turns(struct engine *engine, uint64_t *keys, uint32_t most, uint64_t now_ns) {
    (void)now_ns;
    const struct spray *nic = (const struct spray *)engine;
    uint32_t count = 0;
    for (const struct sender *each = TAILQ_FIRST(&nic->ready); each && count < most;
         each = TAILQ_NEXT(each, turn))
        keys[count++] = each->key;
    return count;
}

bool spray_sender_status(const struct spray *nic, uint32_t peer_ip, uint32_t queue_pair,
                         struct nic_status *status) {
    struct sender *sender = sender_find(nic, peer_ip, queue_pair);
    if (sender)
        *status =
            (struct nic_status){nic->config.rate_bps, limit_bytes(nic, sender), sender->counters};
    return sender;
}
