/* The receiving end of a queue pair: it puts packets in order and answers them. */
#include "parts.h"

/* A packet that came beyond a gap, which only selective repeat keeps. */
struct early_packet {
    uint8_t *body; /* only if the NIC keeps bytes */
    uint16_t bytes;
    bool present, ends_message;
};

/* A receiver outlives its messages, since a lost ACK makes the sender repeat their last packet. */
struct receiver {
    UT_hash_handle hh;
    uint64_t key;
    uint64_t expected; /* the next packet in order */
    uint64_t message_bytes, next_cnp_ns;
    uint8_t *message; /* what has come of the present one, if the NIC keeps bytes */
    uint32_t messages;
    uint16_t newest_serial, source_port;
    bool sent_nak, cnp_pending;
    struct ring early;
    struct nic_counters counters;
};

static struct receiver *find(const struct roce *nic, uint32_t peer_ip, uint32_t queue_pair) {
    uint64_t key = queue_pair_key(peer_ip, queue_pair);
    struct receiver *receiver;
    FIND_QUEUE_PAIR(nic->receivers, nic->recent_receiver, key, receiver);
    return receiver;
}

static struct receiver *open_receiver(struct roce *nic, const struct roce_packet *first) {
    struct receiver *receiver = calloc(1, sizeof *receiver);
    if (!receiver)
        return NULL;
    receiver->key = queue_pair_key(first->peer_ip, first->queue_pair);
    receiver->newest_serial = first->serial;
    receiver->source_port = first->source_port;
    HASH_ADD(hh, nic->receivers, key, sizeof receiver->key, receiver);
    keep_chains_short(receiver->hh.tbl);
    if (receiver->hh.tbl)
        return receiver;
    free(receiver);
    return NULL;
}

void receiver_close(struct roce *nic, struct receiver *receiver) {
    HASH_DEL(nic->receivers, receiver);
    nic->recent_receiver = NULL;
    for (uint64_t place = 0; place < receiver->early.capacity; place++)
        free(((struct early_packet *)receiver->early.items)[place].body);
    free(receiver->early.items);
    free(receiver->message);
    free(receiver);
}

/* Queues a reply to `cause`, and returns its body to fill. With no memory it is as if lost. */
static uint8_t *reply_to(struct roce *nic, const struct roce_packet *cause, enum roce_opcode opcode,
                         uint64_t psn, uint32_t body_bytes) {
    struct reply *reply = fifo_push(&nic->replies, sizeof *reply);
    if (!reply)
        return NULL;
    struct roce_packet packet = {.opcode = opcode,
                                 .peer_ip = cause->peer_ip,
                                 .queue_pair = cause->queue_pair,
                                 .psn = (uint32_t)psn,
                                 .source_port = cause->source_port,
                                 .body_bytes = body_bytes};
    reply->length = roce_write_headers(reply->data, &nic->config, &packet);
    return reply->data + ROCE_HEADER_BYTES;
}

/* An ACK names the last packet in order, and a NAK the first that is missing. */
static void acknowledge(struct roce *nic, const struct receiver *receiver,
                        const struct roce_packet *cause, bool gap) {
    uint32_t selective_bytes = gap && nic->config.selective_repeat ? SELECTIVE_ACK_BYTES : 0;
    uint32_t hop_bytes = cause->hop_count * HOP_BYTES;
    uint8_t *body = reply_to(nic, cause, ACKNOWLEDGE, receiver->expected - !gap,
                             AETH_BYTES + selective_bytes + hop_bytes);
    if (!body)
        return;
    store32(body, receiver->messages);
    body[0] = gap ? SYNDROME_SEQUENCE_NAK : SYNDROME_ACK;
    if (selective_bytes) {
        store32(body + AETH_BYTES, cause->psn);
        store32(body + AETH_BYTES + 4, cause->serial);
    }
    if (hop_bytes)
        memcpy(body + AETH_BYTES + selective_bytes, cause->hops, hop_bytes);
}

void receivers_repeat_acks(struct roce *nic) {
    for (const struct receiver *each = nic->receivers; each; each = each->hh.next) {
        struct roce_packet cause = {.peer_ip = (uint32_t)(each->key >> 32),
                                    .queue_pair = (uint32_t)each->key,
                                    .source_port = each->source_port};
        acknowledge(nic, each, &cause, false);
    }
}

/* Sends a CNP for a mark. If the last CNP was within cnp_gap_ns, it waits for a later packet. */
static void answer_marks(struct roce *nic, struct receiver *receiver,
                         const struct roce_packet *packet, uint64_t now_ns) {
    COUNT(nic, receiver, marked_packets, packet->marked);
    receiver->cnp_pending |= packet->marked;
    if (!receiver->cnp_pending || now_ns < receiver->next_cnp_ns)
        return;
    receiver->cnp_pending = false;
    receiver->next_cnp_ns = now_ns + nic->config.cnp_gap_ns;
    uint8_t *body = reply_to(nic, packet, CONGESTION_NOTIFICATION, 0, CNP_BODY_BYTES);
    if (body)
        memset(body, 0, CNP_BODY_BYTES);
}

/* Adds a packet's bytes to its message. One that is too long, or finds no memory, is left NULL. */
static void keep(const struct roce *nic, struct receiver *receiver, const uint8_t *body,
                 uint32_t bytes) {
    if (!receiver->message_bytes && !receiver->message)
        receiver->message = malloc(nic->config.kept_bytes);
    if (receiver->message_bytes + bytes > nic->config.kept_bytes) {
        free(receiver->message);
        receiver->message = NULL;
    }
    if (receiver->message)
        memcpy(receiver->message + receiver->message_bytes, body, bytes);
}

static void deliver(struct roce *nic, struct receiver *receiver, const uint8_t *body,
                    uint32_t bytes, bool ends_message, uint64_t now_ns) {
    if (nic->config.kept_bytes)
        keep(nic, receiver, body, bytes);
    receiver->expected++;
    receiver->message_bytes += bytes;
    COUNT(nic, receiver, received_bytes, bytes);
    if (!ends_message)
        return;
    bool is_lost = nic->config.kept_bytes && !receiver->message;
    completions_add(&nic->completions, &nic->engine, receiver->key,
                    (struct nic_completion){.outcome = is_lost ? NIC_FAILED : NIC_RECEIVED,
                                            .message = receiver->messages++,
                                            .size_bytes = receiver->message_bytes,
                                            .time_ns = now_ns,
                                            .counters = receiver->counters,
                                            .data = receiver->message});
    receiver->message = NULL;
    receiver->message_bytes = 0;
}

/* Delivers the early packets that are now in order, and says whether there were any. */
static bool deliver_early(struct roce *nic, struct receiver *receiver, uint64_t now_ns) {
    uint64_t first = receiver->expected;
    while (receiver->early.capacity) {
        struct early_packet *next = ring_at(&receiver->early, sizeof *next, receiver->expected);
        if (!next->present)
            break;
        deliver(nic, receiver, next->body, next->bytes, next->ends_message, now_ns);
        free(next->body);
        *next = (struct early_packet){0};
    }
    return receiver->expected != first;
}

/* Holds a packet until the gap before it has closed. Returns false when memory is short. */
static bool hold_early(const struct roce *nic, struct receiver *receiver, uint64_t position,
                       const struct roce_packet *packet, bool ends_message) {
    if (!ring_reserve(&receiver->early, sizeof(struct early_packet), receiver->expected, position))
        return false;
    struct early_packet *early = ring_at(&receiver->early, sizeof *early, position);
    if (early->present)
        return true;
    uint8_t *body = NULL;
    if (nic->config.kept_bytes) {
        if (!(body = malloc(packet->body_bytes + 1))) /* never 0 bytes, which may give NULL */
            return false;
        memcpy(body, packet->body, packet->body_bytes);
    }
    *early = (struct early_packet){body, (uint16_t)packet->body_bytes, true, ends_message};
    return true;
}

void receiver_on_data(struct roce *nic, const struct roce_packet *packet, uint64_t now_ns) {
    struct receiver *receiver = find(nic, packet->peer_ip, packet->queue_pair);
    if (!receiver && !(receiver = open_receiver(nic, packet)))
        return;
    nic->recent_receiver = receiver;
    COUNT(nic, receiver, received_packets, 1);
    if ((int16_t)(packet->serial - receiver->newest_serial) < 0)
        COUNT(nic, receiver, reordered_packets, 1);
    else
        receiver->newest_serial = packet->serial;
    answer_marks(nic, receiver, packet, now_ns);

    bool ends_message = packet->opcode == SEND_LAST || packet->opcode == SEND_ONLY;
    int32_t ahead = psn_ahead(packet->psn, receiver->expected);
    if (ahead == 0) {
        receiver->sent_nak = false;
        deliver(nic, receiver, packet->body, packet->body_bytes, ends_message, now_ns);
        if (deliver_early(nic, receiver, now_ns) || packet->wants_ack)
            acknowledge(nic, receiver, packet, false);
    } else if (ahead < 0) {
        acknowledge(nic, receiver, packet, false);
    } else if (!nic->config.selective_repeat) {
        if (!receiver->sent_nak)
            acknowledge(nic, receiver, packet, true);
        receiver->sent_nak = true;
    } else if (ahead < MAX_PACKETS_IN_FLIGHT) {
        if (hold_early(nic, receiver, receiver->expected + (uint64_t)ahead, packet, ends_message))
            acknowledge(nic, receiver, packet, true);
    }
}
