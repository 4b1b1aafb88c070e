/*
 * The receiving end of a queue pair. It takes packets in any order, and answers them.
 *
 * One ACK covers several packets, and is held back for a short time at most. A marked packet is
 * acknowledged at once. So the sender learns of every mark, and knows that the rest had none.
 */
#include "arrivals.h"
#include "inbox.h"
#include "parts.h"

/* A receiver outlives its messages, since a lost ACK makes the sender ask again. */
struct receiver {
    UT_hash_handle hh;
    uint64_t key;
    struct arrivals arrivals;
    struct inbox inbox;
    struct account account;
    uint16_t source_port;   /* of the latest packet of any kind */
    uint16_t newest_serial; /* to count reordering */

    /* The packets that no ACK has covered yet. The next ACK answers the latest of them. */
    struct {
        uint32_t count, number;
        uint16_t serial;
        uint64_t first_word, last_word; /* of the bitmap */
        uint64_t arrived_ns, due_ns;
        TAILQ_ENTRY(receiver) link;
    } held;

    struct nic_counters counters;
};

static struct receiver *find_or_open(struct spray *nic, const struct packet *packet) {
    uint64_t key = queue_pair_key(packet->peer_ip, packet->queue_pair);
    struct receiver *receiver;
    FIND_QUEUE_PAIR(nic->receivers, nic->recent_receiver, key, receiver);
    if (receiver || !(receiver = calloc(1, sizeof *receiver)))
        return receiver;
    receiver->key = key;
    receiver->newest_serial = packet->serial;
    HASH_ADD(hh, nic->receivers, key, sizeof key, receiver);
    keep_chains_short(receiver->hh.tbl);
    if (receiver->hh.tbl)
        return receiver;
    free(receiver);
    return NULL;
}

void receivers_close(struct spray *nic) {
    for (struct receiver *receiver; (receiver = nic->receivers);) {
        HASH_DEL(nic->receivers, receiver);
        nic->recent_receiver = NULL;
        free(receiver->arrivals.words.items);
        free(receiver->inbox.ends.ring.items);
        free(receiver);
    }
}

static uint8_t *reply(struct spray *nic, const struct receiver *receiver, struct packet packet) {
    packet.peer_ip = (uint32_t)(receiver->key >> 32);
    packet.queue_pair = (uint32_t)receiver->key;
    packet.source_port = receiver->source_port;
    return send_control(nic, &packet);
}

static void send_credit(struct spray *nic, const struct receiver *receiver) {
    reply(nic, receiver,
          (struct packet){.kind = CREDIT, .total = (uint32_t)receiver->account.granted});
}

/* Sends `ack` with the bitmap's words from `first` to `last`, less those that say nothing. */
static void send_ack(struct spray *nic, const struct receiver *receiver, struct packet ack,
                     uint64_t first, uint64_t last) {
    const struct arrivals *arrivals = &receiver->arrivals;
    uint64_t base = arrivals->expected / WORD_BITS;
    first = first < base ? base : first;
    bool has_words = arrivals->end > arrivals->expected && first <= last;
    ack.kind = ACK;
    ack.total = (uint32_t)arrivals->expected;
    ack.first_word = (uint16_t)(first - base);
    ack.word_count = has_words ? (uint16_t)(last - first + 1) : 0;
    uint8_t *frame = reply(nic, receiver, ack);
    for (uint32_t word = 0; frame && word < ack.word_count; word++)
        store_word(frame + ACK_HEADER_BYTES, word, *arrivals_word(arrivals, first + word));
}

static void release_ack(struct spray *nic, struct receiver *receiver, bool marked,
                        uint64_t now_ns) {
    struct packet ack = {
        .flags = marked ? WAS_MARKED : 0,
        .number = receiver->held.number,
        .serial = receiver->held.serial,
        .held_ns = (uint32_t)earlier(now_ns - receiver->held.arrived_ns, UINT32_MAX),
    };
    send_ack(nic, receiver, ack, receiver->held.first_word, receiver->held.last_word);
    receiver->held.count = 0;
    TAILQ_REMOVE(&nic->holding, receiver, held.link);
}

/* Adds a packet to the next ACK. If one bitmap cannot span them all, the others' goes first. */
static void hold_ack(struct spray *nic, struct receiver *receiver, const struct packet *packet,
                     uint64_t number, uint64_t now_ns) {
    uint64_t word = number / WORD_BITS;
    if (receiver->held.count && (word >= receiver->held.first_word + MAX_ACK_WORDS ||
                                 word + MAX_ACK_WORDS <= receiver->held.last_word))
        release_ack(nic, receiver, false, now_ns);
    if (!receiver->held.count++) {
        receiver->held.first_word = receiver->held.last_word = word;
        receiver->held.due_ns = now_ns + ack_delay_ns(nic);
        TAILQ_INSERT_TAIL(&nic->holding, receiver, held.link);
    }
    if (word < receiver->held.first_word)
        receiver->held.first_word = word;
    if (word > receiver->held.last_word)
        receiver->held.last_word = word;
    receiver->held.number = packet->number;
    receiver->held.serial = packet->serial;
    receiver->held.arrived_ns = now_ns;
}

/* Returns whether any message has completed. */
static bool complete_messages(struct spray *nic, struct receiver *receiver, uint64_t now_ns) {
    uint32_t before = receiver->inbox.completed;
    struct nic_completion completion;
    while (inbox_complete(&receiver->inbox, receiver->arrivals.expected, &completion)) {
        completion.time_ns = now_ns;
        completion.counters = receiver->counters;
        completions_add(&nic->completions, &nic->engine, receiver->key, completion);
    }
    return receiver->inbox.completed != before;
}

static void count_arrival(struct spray *nic, struct receiver *receiver,
                          const struct packet *packet) {
    bool is_reordered = (int16_t)(packet->serial - receiver->newest_serial) < 0;
    if (!is_reordered)
        receiver->newest_serial = packet->serial;
    COUNT(nic, receiver, received_packets, 1);
    COUNT(nic, receiver, marked_packets, packet->marked);
    COUNT(nic, receiver, reordered_packets, is_reordered);
}

static void on_data(struct spray *nic, struct receiver *receiver, const struct packet *packet,
                    uint64_t now_ns) {
    int64_t unwrapped = unwrap(packet->number, receiver->arrivals.expected);
    uint64_t number = (uint64_t)unwrapped;
    if (unwrapped < 0 || number >= receiver->arrivals.expected + MAX_PACKET_SPAN)
        return;
    bool is_new = !arrivals_has(&receiver->arrivals, number);
    if (is_new && packet->trimming) {
        uint8_t flags = (packet->marked ? WAS_MARKED : 0) |
                        (packet->trimming == TRIMMED_AT_LAST_HOP ? AT_LAST_HOP : 0);
        struct packet nack = {
            .kind = NACK, .flags = flags, .number = packet->number, .serial = packet->serial};
        reply(nic, receiver, nack);
        return;
    }

    count_arrival(nic, receiver, packet);
    if (is_new) {
        if (!inbox_take(&receiver->inbox, number, packet) ||
            !arrivals_add(&receiver->arrivals, number))
            return;
        COUNT(nic, receiver, received_bytes, packet->payload_bytes);
    }
    hold_ack(nic, receiver, packet, number, now_ns);
    if (complete_messages(nic, receiver, now_ns) || !is_new || packet->marked ||
        packet->flags & WANTS_ACK || receiver->held.count >= nic->config.ack_every)
        release_ack(nic, receiver, packet->marked, now_ns);
}

/* Answers with all that has come beyond the first gap, as far as one bitmap reaches. */
static void on_probe(struct spray *nic, const struct receiver *receiver,
                     const struct packet *probe) {
    uint64_t first = receiver->arrivals.expected / WORD_BITS;
    uint64_t last = earlier((receiver->arrivals.end - 1) / WORD_BITS, first + MAX_ACK_WORDS - 1);
    send_ack(nic, receiver, (struct packet){.flags = ANSWERS_PROBE, .serial = probe->serial}, first,
             last);
}

static void grant_credit(struct spray *nic, uint64_t now_ns) {
    struct account *account;
    while ((account = grants_next(&nic->grants, &nic->config, nic->line.catch_up_ns, now_ns))) {
        struct receiver *receiver = OWNER_OF(account, struct receiver, account);
        send_credit(nic, receiver);
        /* No later credit may come to make up for this one, so it goes by a second path too. */
        if (account->granted == account->wanted && nic->config.paths > 1) {
            receiver->source_port ^= 1;
            send_credit(nic, receiver);
        }
    }
}

void receiver_on_packet(struct spray *nic, const struct packet *packet, uint64_t now_ns) {
    struct receiver *receiver = find_or_open(nic, packet);
    if (!receiver)
        return;
    nic->recent_receiver = receiver;
    receiver->source_port = packet->source_port;
    if (packet->kind == DATA)
        on_data(nic, receiver, packet, now_ns);
    else if (packet->kind == REQUEST)
        send_credit(nic, receiver); /* the last one may have been lost */
    else if (!packet->trimming)
        on_probe(nic, receiver, packet);
    grants_on_packet(&nic->grants, &receiver->account, &nic->config, packet, now_ns);
    grant_credit(nic, now_ns);
}

void receivers_on_timer(struct spray *nic, uint64_t now_ns) {
    for (struct receiver *due; (due = TAILQ_FIRST(&nic->holding)) && due->held.due_ns <= now_ns;)
        release_ack(nic, due, false, now_ns);
    grant_credit(nic, now_ns);
}

uint64_t receivers_deadline_ns(const struct spray *nic) {
    const struct receiver *first = TAILQ_FIRST(&nic->holding);
    return earlier(first ? first->held.due_ns : UINT64_MAX, grants_deadline_ns(&nic->grants));
}
