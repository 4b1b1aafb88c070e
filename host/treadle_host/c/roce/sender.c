/*
 * The sending end of a queue pair: round-robin scheduling, pacing, the window and loss recovery.
 *
 * Packets have 64-bit positions in the stream:  acked <= next <= sent <= the outbox's.
 * Go-back-N moves `next` back. Selective repeat leaves it, and walks `repair` over the gaps.
 */
#include "outbox.h"
#include "parts.h"

/* A packet in flight. Kept only for selective repeat, or for an algorithm that needs RTTs. */
struct record {
    uint32_t sent_ns, serial;
    bool arrived, resent;
};

struct sender {
    UT_hash_handle hh;
    uint64_t key;
    struct roce_flow flow;
    uint64_t next;
    uint64_t asked; /* an ACK is due until this many packets are acknowledged */
    uint32_t serial, unasked;
    uint16_t source_port;
    bool is_ready, is_awaiting;
    struct outbox outbox;

    double last_start_ns; /* of the last packet, by the pace rather than the clock */
    uint32_t last_bytes;
    TAILQ_ENTRY(sender) turn, wait; /* its links in the NIC's lists `ready` and `awaiting` */
    struct alarm pace;
    uint64_t timeout_ns, deadline_ns;
    uint32_t timeouts_in_a_row;

    /*
     * Selective repeat's state. An unacknowledged packet before `repair_end` is lost if its
     * transmission's serial number is before `lost_before`.
     */
    uint64_t repair, repair_end;
    uint32_t lost_before;
    bool is_probe_due;
    struct ring records;

    struct nic_counters counters;
    max_align_t algorithm_state[];
};

static const double SLOWEST_RATE_BPS = 1e3;
static const double ACKS_IN_A_ROUND_TRIP = 8;
static const double LEAST_ACK_INTERVAL_BYTES = 12500; /* so that ACKs take under 1% of a link */

#define CALL(nic, hook, sender, ...) \
    ((nic)->config.algorithm->hook ? (nic)->config.algorithm->hook(&(sender)->flow, __VA_ARGS__) \
                                   : (void)0)

static struct sender *find(const struct roce *nic, uint32_t peer_ip, uint32_t queue_pair) {
    uint64_t key = queue_pair_key(peer_ip, queue_pair);
    struct sender *sender;
    FIND_QUEUE_PAIR(nic->senders, nic->recent_sender, key, sender);
    return sender;
}

static struct record *record_at(const struct sender *sender, uint64_t position) {
    return ring_at(&sender->records, sizeof(struct record), position);
}

static bool is_lost(const struct sender *sender, uint64_t position) {
    const struct record *record = record_at(sender, position);
    return !record->arrived && (int32_t)(record->serial - sender->lost_before) < 0;
}

/* Under a window that follows the rate, the most bytes between two ACKs. */
static double ack_interval_bytes(const struct roce_flow *flow) {
    double at_line_rate = flow->line_rate_bps * flow->base_rtt_ns / 8e9 / ACKS_IN_A_ROUND_TRIP;
    return fmax(at_line_rate, LEAST_ACK_INTERVAL_BYTES) * flow->rate_bps / flow->line_rate_bps;
}

/*
 * A window that follows the rate is a round trip's bytes and the bytes between two ACKs, so it never
 * holds a flow back on an idle path. What a selective ACK has passed is no longer in flight.
 */
static bool is_rate_window_full(const struct sender *sender) {
    const struct roce_flow *flow = &sender->flow;
    uint64_t gone = sender->repair_end > flow->acked_packets ? sender->repair_end
                                                             : flow->acked_packets;
    return ((double)sender->next - gone) * flow->payload_bytes >=
           flow->rate_bps * flow->base_rtt_ns / 8e9 + ack_interval_bytes(flow);
}

static bool window_is_full(const struct roce *nic, const struct sender *sender) {
    const struct roce_config *config = &nic->config;
    uint64_t packets = sender->next - sender->flow.acked_packets;
    uint64_t bytes = packets * config->payload_bytes;
    return packets >= MAX_PACKETS_IN_FLIGHT || bytes >= sender->flow.window_bytes ||
           (config->window_bytes && bytes >= config->window_bytes) ||
           (config->window_follows_rate && is_rate_window_full(sender));
}

static bool is_ack_due(const struct roce *nic, const struct sender *sender) {
    const struct roce_config *config = &nic->config;
    double with_next_bytes = (sender->unasked + 1.0) * config->payload_bytes;
    return sender->unasked >= config->ack_every || window_is_full(nic, sender) ||
           (config->window_follows_rate && with_next_bytes > ack_interval_bytes(&sender->flow));
}

/* A full window stops a sender only while it expects an ACK, or nothing would restart it. */
static bool has_packet(const struct roce *nic, struct sender *sender) {
    while (sender->repair < sender->repair_end && !is_lost(sender, sender->repair))
        sender->repair++;
    if (sender->is_probe_due || sender->repair < sender->repair_end)
        return true;
    return sender->next < sender->outbox.packets &&
           (sender->asked <= sender->flow.acked_packets || !window_is_full(nic, sender));
}

static double next_start_ns(const struct sender *sender) {
    return sender->last_start_ns +
           (sender->last_bytes ? line_time_ns(sender->last_bytes, sender->flow.rate_bps) : 0);
}

static void join_ready(struct roce *nic, struct sender *sender) {
    if (!sender->is_ready)
        TAILQ_INSERT_TAIL(&nic->ready, sender, turn);
    sender->is_ready = true;
}

static void leave_ready(struct roce *nic, struct sender *sender) {
    if (sender->is_ready)
        TAILQ_REMOVE(&nic->ready, sender, turn);
    sender->is_ready = false;
}

static void leave_awaiting(struct roce *nic, struct sender *sender) {
    if (sender->is_awaiting)
        TAILQ_REMOVE(&nic->awaiting, sender, wait);
    sender->is_awaiting = false;
}

/* Puts a sender where it now belongs: in the ready list, among the paced, or in neither. */
static void schedule(struct roce *nic, struct sender *sender, uint64_t now_ns) {
    struct roce_flow *flow = &sender->flow;
    if (!(flow->rate_bps >= SLOWEST_RATE_BPS)) /* a plug-in's NaN too */
        flow->rate_bps = SLOWEST_RATE_BPS;
    bool unpaced = flow->rate_bps >= flow->line_rate_bps;
    if (unpaced)
        flow->rate_bps = flow->line_rate_bps;

    bool wants_turn = has_packet(nic, sender);
    uint64_t due_ns = wants_turn && !unpaced ? (uint64_t)next_start_ns(sender) : 0;
    if (due_ns > now_ns)
        heap_set(&nic->paced, &sender->pace, due_ns);
    else
        heap_cancel(&nic->paced, &sender->pace);
    if (!wants_turn || due_ns > now_ns)
        leave_ready(nic, sender);
    else
        join_ready(nic, sender);
}

/* Most of a NIC's timeouts are equal, so a sender's place is nearly always the list's end. */
static void restart_timeout(struct roce *nic, struct sender *sender, uint64_t now_ns) {
    leave_awaiting(nic, sender);
    if (sender->asked <= sender->flow.acked_packets)
        return;
    sender->deadline_ns = now_ns + sender->timeout_ns;
    struct sender *earlier = TAILQ_LAST(&nic->awaiting, sender_list);
    while (earlier && earlier->deadline_ns > sender->deadline_ns)
        earlier = TAILQ_PREV(earlier, sender_list, wait);
    if (earlier)
        TAILQ_INSERT_AFTER(&nic->awaiting, earlier, sender, wait);
    else
        TAILQ_INSERT_HEAD(&nic->awaiting, sender, wait);
    sender->is_awaiting = true;
}

static struct sender *open_sender(struct roce *nic, uint64_t key, uint16_t source_port,
                                  uint64_t timeout_ns, uint64_t now_ns) {
    const struct roce_config *config = &nic->config;
    struct sender *sender = calloc(1, sizeof *sender + config->algorithm->state_bytes);
    if (!sender)
        return NULL;
    sender->key = key;
    if (heap_reserve(&nic->paced, HASH_COUNT(nic->senders) + 1))
        HASH_ADD(hh, nic->senders, key, sizeof sender->key, sender);
    keep_chains_short(sender->hh.tbl);
    if (!sender->hh.tbl) {
        free(sender);
        return NULL;
    }
    sender->source_port = source_port;
    sender->timeout_ns = timeout_ns;
    sender->last_start_ns = now_ns;
    sender->flow = (struct roce_flow){.rate_bps = config->rate_bps,
                                      .window_bytes = INFINITY,
                                      .state = sender->algorithm_state,
                                      .parameters = config->parameters,
                                      .line_rate_bps = config->rate_bps,
                                      .base_rtt_ns = config->base_rtt_ns,
                                      .payload_bytes = config->payload_bytes};
    CALL(nic, on_start, sender, now_ns);
    return sender;
}

void sender_close(struct roce *nic, struct sender *sender) {
    HASH_DEL(nic->senders, sender);
    nic->recent_sender = NULL;
    leave_ready(nic, sender);
    leave_awaiting(nic, sender);
    heap_cancel(&nic->paced, &sender->pace);
    free(sender->outbox.messages.ring.items);
    free(sender->records.items);
    free(sender);
}

int roce_send(struct roce *nic, uint32_t peer_ip, uint32_t queue_pair, uint16_t source_port,
              uint64_t timeout_ns, uint64_t size_bytes, bool last, uint64_t now_ns) {
    return roce_send_bytes(nic, peer_ip, queue_pair, source_port, timeout_ns, size_bytes, last,
                           now_ns, NULL);
}

int roce_send_bytes(struct roce *nic, uint32_t peer_ip, uint32_t queue_pair, uint16_t source_port,
                    uint64_t timeout_ns, uint64_t size_bytes, bool last, uint64_t now_ns,
                    const uint8_t *data) {
    if (queue_pair < NIC_FIRST_QUEUE_PAIR || queue_pair > NIC_LAST_QUEUE_PAIR)
        return EINVAL;
    struct sender *sender = find(nic, peer_ip, queue_pair);
    if (!sender)
        sender = open_sender(nic, queue_pair_key(peer_ip, queue_pair), source_port, timeout_ns,
                             now_ns);
    if (!sender)
        return ENOMEM;
    int error = outbox_post(&sender->outbox, data, size_bytes, nic->config.payload_bytes, last);
    schedule(nic, sender, now_ns);
    return error;
}

static void complete_oldest(struct roce *nic, struct sender *sender, enum nic_outcome outcome,
                            uint64_t now_ns) {
    completions_add(&nic->completions, &nic->engine, sender->key,
                    outbox_retire(&sender->outbox, outcome, &sender->counters, now_ns));
}

static void fail(struct roce *nic, struct sender *sender, uint64_t now_ns) {
    while (outbox_oldest(&sender->outbox))
        complete_oldest(nic, sender, NIC_FAILED, now_ns);
    sender_close(nic, sender);
}

static struct roce_packet packet_at(const struct roce *nic, struct sender *sender,
                                    uint64_t position) {
    struct segment segment = outbox_segment(&sender->outbox, position, nic->config.payload_bytes);
    bool first = segment.starts_message, last = segment.ends_message;
    return (struct roce_packet){
        .opcode = last ? (first ? SEND_ONLY : SEND_LAST) : (first ? SEND_FIRST : SEND_MIDDLE),
        .peer_ip = (uint32_t)(sender->key >> 32),
        .queue_pair = (uint32_t)sender->key,
        .psn = (uint32_t)position,
        .source_port = sender->source_port,
        .serial = (uint16_t)sender->serial,
        .wants_ack = last,
        .body_bytes = segment.bytes,
        .body = segment.data,
    };
}

/* Writes a ready sender's next packet. Returns false when memory is short. */
static bool send_packet(struct roce *nic, struct sender *sender, struct engine_frame *frame,
                        uint64_t now_ns) {
    struct roce_flow *flow = &sender->flow;
    bool repairs = sender->is_probe_due || sender->repair < sender->repair_end;
    uint64_t position = sender->is_probe_due ? sender->next - 1
                        : repairs            ? sender->repair++
                                             : sender->next++;
    sender->is_probe_due = false;
    bool resent = position < flow->sent_packets;
    if (nic->config.selective_repeat || nic->config.algorithm->needs_rtt) {
        if (!ring_reserve(&sender->records, sizeof(struct record), flow->acked_packets, position))
            return false;
        *record_at(sender, position) =
            (struct record){.sent_ns = (uint32_t)now_ns, .serial = sender->serial, .resent = resent};
    }
    struct roce_packet packet = packet_at(nic, sender, position);
    sender->serial++;
    flow->sent_packets += !resent;
    COUNT(nic, sender, sent_packets, 1);
    COUNT(nic, sender, resent_packets, resent);

    sender->unasked++;
    if (packet.wants_ack || repairs || is_ack_due(nic, sender)) {
        packet.wants_ack = true;
        sender->unasked = 0;
        if (sender->asked <= position)
            sender->asked = position + 1;
        if (!sender->is_awaiting)
            restart_timeout(nic, sender, now_ns);
    }
    frame->length = roce_write_headers(frame->data, &nic->config, &packet);
    frame->stored = ROCE_HEADER_BYTES;
    if (packet.body) {
        memcpy(frame->data + frame->stored, packet.body, packet.body_bytes);
        frame->stored += packet.body_bytes;
    } else {
        frame->flow = packet.queue_pair - 1;
    }

    double start_ns = next_start_ns(sender), earliest_ns = now_ns - nic->line.catch_up_ns;
    if (start_ns > now_ns + 1)
        start_ns = now_ns;
    sender->last_start_ns = start_ns < earliest_ns ? earliest_ns : start_ns;
    sender->last_bytes = frame->length;
    CALL(nic, on_send, sender, packet.body_bytes, now_ns);
    leave_ready(nic, sender);
    schedule(nic, sender, now_ns);
    return true;
}

static void wake_paced(struct roce *nic, uint64_t now_ns) {
    while (nic->paced.count && nic->paced.alarms[1]->due_ns <= now_ns) {
        struct sender *sender = OWNER_OF(nic->paced.alarms[1], struct sender, pace);
        heap_cancel(&nic->paced, &sender->pace);
        join_ready(nic, sender);
    }
}

bool senders_next_frame(struct roce *nic, struct engine_frame *frame, uint64_t now_ns) {
    wake_paced(nic, now_ns);
    while (line_is_free(&nic->line, now_ns) && !TAILQ_EMPTY(&nic->ready)) {
        struct sender *sender = TAILQ_FIRST(&nic->ready);
        if (send_packet(nic, sender, frame, now_ns)) {
            if (nic->config.live && !nic->config.fills_interface)
                line_occupy(&nic->line, frame->length, nic->config.rate_bps, now_ns);
            return true;
        }
        fail(nic, sender, now_ns);
    }
    return false;
}

uint32_t senders_list_turns(struct engine *engine, uint64_t *keys, uint32_t most, uint64_t now_ns) {
    struct roce *nic = (struct roce *)engine;
    wake_paced(nic, now_ns);
    uint32_t count = 0;
    for (const struct sender *each = TAILQ_FIRST(&nic->ready); each && count < most;
         each = TAILQ_NEXT(each, turn))
        keys[count++] = each->key;
    return count;
}

/* Handles a cumulative ACK of the first `count` packets. Returns the newly acknowledged bytes. */
static uint64_t advance(struct roce *nic, struct sender *sender, uint64_t count, uint64_t now_ns) {
    struct roce_flow *flow = &sender->flow;
    uint64_t before = sender->counters.acked_bytes, full = nic->config.payload_bytes;
    while (flow->acked_packets < count) {
        const struct message *message = outbox_oldest(&sender->outbox);
        uint64_t done_bytes = (flow->acked_packets - message->first) * full;
        bool ends = count >= message->end;
        uint64_t bytes = ends ? message->size_bytes : (count - message->first) * full;
        COUNT(nic, sender, acked_bytes, bytes - done_bytes);
        flow->acked_packets = ends ? message->end : count;
        if (ends)
            complete_oldest(nic, sender, NIC_SENT, now_ns);
    }
    if (sender->next < count)
        sender->next = count;
    if (sender->repair < count)
        sender->repair = count;
    sender->timeouts_in_a_row = 0;
    sender->is_probe_due = false;
    restart_timeout(nic, sender, now_ns);
    return sender->counters.acked_bytes - before;
}

/* A packet is lost if it has not arrived, but one that was sent after it has. */
static void take_selective_ack(struct sender *sender, const uint8_t *selective_ack) {
    uint64_t acked = sender->flow.acked_packets;
    uint64_t position = acked + (uint64_t)psn_ahead(load32(selective_ack), acked);
    if (position < acked || position >= sender->flow.sent_packets)
        return;
    record_at(sender, position)->arrived = true;
    uint32_t serial = sender->serial - (uint16_t)(sender->serial - load32(selective_ack + 4));
    if ((int32_t)(serial - sender->lost_before) > 0)
        sender->lost_before = serial;
    if (sender->repair_end < position)
        sender->repair_end = position;
    if (is_lost(sender, acked))
        sender->repair = acked;
}

void sender_on_ack(struct roce *nic, const struct roce_packet *packet, uint64_t now_ns) {
    struct sender *sender = find(nic, packet->peer_ip, packet->queue_pair);
    if (!sender || packet->body_bytes < AETH_BYTES)
        return;
    nic->recent_sender = sender;
    struct roce_flow *flow = &sender->flow;
    bool is_nak = packet->body[0] == SYNDROME_SEQUENCE_NAK;
    int32_t progress = psn_ahead(packet->psn + !is_nak, flow->acked_packets);
    uint64_t count = flow->acked_packets + (uint64_t)progress;
    if (progress < 0 || count > flow->sent_packets || (!is_nak && packet->body[0] > SYNDROME_ACK))
        return;

    struct roce_ack ack; /* too large to clear for every packet */
    ack.rtt_ns = 0;
    if (progress && !is_nak && nic->config.algorithm->needs_rtt) {
        const struct record *newest = record_at(sender, count - 1);
        if (!newest->resent && !newest->arrived)
            ack.rtt_ns = (uint32_t)now_ns - newest->sent_ns;
    }
    ack.acked_bytes = progress ? advance(nic, sender, count, now_ns) : 0;
    if (sender->outbox.has_last && count == sender->outbox.packets) {
        sender_close(nic, sender);
        return;
    }

    /* The length tells whether a selective ACK comes before the hops. */
    uint32_t extra_bytes = packet->body_bytes - AETH_BYTES, hops = extra_bytes / HOP_BYTES;
    const uint8_t *extra = packet->body + AETH_BYTES;
    if (is_nak) {
        COUNT(nic, sender, naks, 1);
        if (nic->config.selective_repeat && extra_bytes % HOP_BYTES == SELECTIVE_ACK_BYTES)
            take_selective_ack(sender, extra);
        else
            sender->next = sender->asked = count;
        if (sender->asked <= count)
            leave_awaiting(nic, sender);
        CALL(nic, on_loss, sender, false, now_ns);
    }
    if (nic->config.algorithm->on_ack) {
        ack.switches = packet->ttl < INITIAL_TTL ? INITIAL_TTL - packet->ttl : 0;
        ack.hop_count = hops < ROCE_MAX_HOPS ? hops : ROCE_MAX_HOPS;
        extra += extra_bytes % HOP_BYTES;
        for (uint32_t i = 0; i < ack.hop_count; i++)
            ack.hops[i] = roce_read_hop(extra + i * HOP_BYTES, &nic->config);
        CALL(nic, on_ack, sender, &ack, now_ns);
    }
    schedule(nic, sender, now_ns);
}

void sender_on_cnp(struct roce *nic, const struct roce_packet *packet, uint64_t now_ns) {
    struct sender *sender = find(nic, packet->peer_ip, packet->queue_pair);
    nic->totals.cnps++;
    if (!sender)
        return;
    sender->counters.cnps++;
    CALL(nic, on_cnp, sender, now_ns);
    schedule(nic, sender, now_ns);
}

static void time_out(struct roce *nic, struct sender *sender, uint64_t now_ns) {
    COUNT(nic, sender, timeouts, 1);
    if (sender->timeouts_in_a_row++ >= nic->config.retries) {
        fail(nic, sender, now_ns);
        return;
    }
    leave_awaiting(nic, sender);
    if (nic->config.tail_probes) {
        sender->is_probe_due = true;
    } else if (nic->config.selective_repeat) {
        sender->asked = sender->repair = sender->flow.acked_packets;
        sender->repair_end = sender->next;
        sender->lost_before = sender->serial;
    } else {
        sender->asked = sender->next = sender->flow.acked_packets;
    }
    CALL(nic, on_loss, sender, true, now_ns);
    schedule(nic, sender, now_ns);
}

void senders_on_timer(struct roce *nic, uint64_t now_ns) {
    for (struct sender *late; (late = TAILQ_FIRST(&nic->awaiting)) && late->deadline_ns <= now_ns;)
        time_out(nic, late, now_ns);
    wake_paced(nic, now_ns);
    line_on_timer(&nic->line, now_ns);
}

uint64_t senders_deadline_ns(const struct roce *nic) {
    const struct sender *waiting = TAILQ_FIRST(&nic->awaiting);
    uint64_t deadline_ns = waiting ? waiting->deadline_ns : UINT64_MAX;
    if (nic->paced.count && nic->paced.alarms[1]->due_ns < deadline_ns)
        deadline_ns = nic->paced.alarms[1]->due_ns;
    return line_deadline_ns(&nic->line, deadline_ns);
}

bool roce_sender_status(const struct roce *nic, uint32_t peer_ip, uint32_t queue_pair,
                        struct nic_status *status) {
    const struct sender *sender = find(nic, peer_ip, queue_pair);
    if (sender)
        *status = (struct nic_status){sender->flow.rate_bps, sender->flow.window_bytes,
                                      sender->counters};
    return sender;
}
