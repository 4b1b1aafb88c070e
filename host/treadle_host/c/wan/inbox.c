/* The receiving ends of connections. Each packet goes straight to its place in its message, which
 * keeps a bit for it. Parity is kept only until its group is whole. */
#include "erasure.h"
#include "parts.h"

/* The parity of a group that lacks more data than that can repair. */
struct held_parity {
    uint64_t first; /* the group's, as a key */
    UT_hash_handle hh;
    uint32_t count;
    uint8_t positions[WAN_MAX_PARITY];
    uint8_t *payloads[WAN_MAX_PARITY];
};

struct incoming {
    uint64_t size_bytes;
    uint32_t full_bytes, missing;
    uint8_t *data; /* in whole packets, and zeros until they come; NULL if it is not kept */
    struct held_parity *held;
    uint8_t arrived[];
};

struct inbox {
    uint64_t key;
    UT_hash_handle hh;
    struct fifo messages; /* of pointers, each at its message's number, from the next to deliver */
    struct nic_counters counters;
};

uint32_t inbox_bytes(void) { return sizeof(struct inbox); }

static struct inbox *find(const struct wan *nic, uint64_t key) {
    struct inbox *inbox;
    HASH_FIND(hh, nic->inboxes, &key, sizeof key, inbox);
    return inbox;
}

uint64_t wan_received_bytes(const struct wan *nic, uint32_t peer_ip, uint32_t queue_pair) {
    const struct inbox *inbox = find(nic, queue_pair_key(peer_ip, queue_pair));
    return inbox ? inbox->counters.received_bytes : 0;
}

static struct inbox *inbox_of(struct wan *nic, const struct packet *packet) {
    uint64_t key = peer_key(packet->peer_ip, packet->peer_place) | packet->queue_pair;
    struct inbox *inbox = find(nic, key);
    if (inbox || !(inbox = calloc(1, sizeof *inbox)))
        return inbox;
    inbox->key = key;
    HASH_ADD(hh, nic->inboxes, key, sizeof key, inbox);
    keep_chains_short(inbox->hh.tbl);
    if (inbox->hh.tbl)
        return inbox;
    free(inbox);
    return NULL;
}

static struct incoming **slot(const struct inbox *inbox, uint64_t number) {
    return ring_at(&inbox->messages.ring, sizeof(struct incoming *), number);
}

static struct incoming *new_message(const struct wan *nic, const struct packet *packet) {
    uint64_t packets = packets_of(packet->size_bytes, packet->full_bytes);
    struct incoming *message = calloc(1, sizeof *message + packets / 8 + 1);
    if (!message)
        return NULL;
    *message = (struct incoming){packet->size_bytes, packet->full_bytes, (uint32_t)packets, 0, 0};
    bool is_kept = nic->config.kept_bytes && packet->size_bytes <= nic->config.kept_bytes;
    if (!is_kept || (message->data = calloc(packets, packet->full_bytes)))
        return message;
    free(message);
    return NULL;
}

static void drop_parity(struct incoming *message, struct held_parity *held) {
    HASH_DEL(message->held, held);
    while (held->count)
        free(held->payloads[--held->count]);
    free(held);
}

/* Removes the inbox's oldest message, which may never have begun, and tells the NIC's user. */
static void deliver(struct wan *nic, struct inbox *inbox, uint64_t now_ns) {
    uint64_t number = inbox->messages.first++;
    struct incoming *message = *slot(inbox, number);
    *slot(inbox, number) = NULL;
    if (!message)
        return;
    while (message->held)
        drop_parity(message, message->held);
    if (message->missing) {
        free(message->data);
    } else {
        bool is_too_long = nic->config.kept_bytes && !message->data;
        completions_add(&nic->completions, &nic->engine, inbox->key,
                        (struct nic_completion){.outcome = is_too_long ? NIC_FAILED : NIC_RECEIVED,
                                                .message = (uint32_t)number,
                                                .size_bytes = message->size_bytes,
                                                .time_ns = now_ns,
                                                .counters = inbox->counters,
                                                .data = message->data});
    }
    free(message);
}

static uint8_t *place_of(const struct incoming *message, uint32_t index) {
    return message->data + (uint64_t)index * message->full_bytes;
}

static void mark_arrived(struct wan *nic, struct inbox *inbox, struct incoming *message,
                         uint32_t index) {
    set_bit(message->arrived, index);
    message->missing--;
    COUNT(nic, inbox, received_bytes,
          bytes_of_packet(message->size_bytes, message->full_bytes, index));
}

/* Fills `lost` with the positions of the data that a group lacks, and returns how many. */
static uint32_t find_losses(const struct incoming *message, struct group group, uint8_t *lost) {
    uint32_t losses = 0;
    for (uint32_t position = 0; position < group.size; position++)
        if (!has_bit(message->arrived, group.first + position * group.stride))
            lost[losses++] = (uint8_t)position;
    return losses;
}

static struct held_parity *held_for(const struct incoming *message, struct group group) {
    struct held_parity *held;
    uint64_t key = group.first;
    HASH_FIND(hh, message->held, &key, sizeof key, held);
    return held;
}

static void repair_if_possible(struct wan *nic, struct inbox *inbox, struct incoming *message,
                               struct group group) {
    struct held_parity *held = group.size ? held_for(message, group) : NULL;
    uint8_t lost[WAN_MAX_GROUP], *data[WAN_MAX_GROUP];
    uint32_t losses = held ? find_losses(message, group, lost) : 0;
    if (!held || losses > held->count)
        return;
    if (message->data && losses) {
        for (uint32_t position = 0; position < group.size; position++)
            data[position] = place_of(message, group.first + position * group.stride);
        uint32_t bytes = bytes_of_packet(message->size_bytes, message->full_bytes, 0);
        erasure_decode(data, group.size, bytes, lost, held->payloads, held->positions, losses);
    }
    for (uint32_t each = 0; each < losses; each++)
        mark_arrived(nic, inbox, message, group.first + lost[each] * group.stride);
    drop_parity(message, held);
}

/* Returns false when memory is short. */
static bool take_parity(struct incoming *message, const struct packet *packet) {
    uint8_t lost[WAN_MAX_GROUP];
    struct held_parity *held = held_for(message, packet->group);
    if (!held) {
        if (!find_losses(message, packet->group, lost))
            return true;
        if (!(held = calloc(1, sizeof *held)))
            return false;
        held->first = packet->group.first;
        HASH_ADD(hh, message->held, first, sizeof held->first, held);
        if (!held->hh.tbl) {
            free(held);
            return false;
        }
    }
    if (memchr(held->positions, packet->position, held->count))
        return true;
    uint8_t *payload = message->data ? calloc(1, packet->payload_bytes + 1) : NULL;
    if (message->data && !payload)
        return false;
    if (payload && packet->payload)
        memcpy(payload, packet->payload, packet->payload_bytes);
    held->positions[held->count] = packet->position;
    held->payloads[held->count++] = payload;
    return true;
}

static void take_data(struct wan *nic, struct inbox *inbox, struct incoming *message,
                      const struct packet *packet) {
    uint32_t index = packet->group.first + packet->position * packet->group.stride;
    if (has_bit(message->arrived, index))
        return;
    if (message->data && packet->payload)
        memcpy(place_of(message, index), packet->payload, packet->payload_bytes);
    mark_arrived(nic, inbox, message, index);
}

/* Returns false for a packet that must not be acknowledged, since it could not be kept. */
bool inbox_take(struct wan *nic, const struct packet *packet, uint64_t now_ns) {
    struct inbox *inbox = inbox_of(nic, packet);
    if (!inbox)
        return false;
    COUNT(nic, inbox, received_packets, 1);
    COUNT(nic, inbox, marked_packets, packet->is_marked);
    struct fifo *messages = &inbox->messages;
    int32_t ahead = (int32_t)(packet->message - (uint32_t)messages->first);
    if (ahead < 0)
        return true;
    uint64_t number = messages->first + (uint32_t)ahead;
    if (packet->flags & IS_UNRELIABLE) { /* what an earlier message lacks will never come */
        while (messages->first < MIN(number, messages->end))
            deliver(nic, inbox, now_ns);
        messages->first = number;
    }
    if (number - messages->first >= MESSAGES_AHEAD ||
        !ring_reserve(&messages->ring, sizeof(struct incoming *), messages->first, number))
        return false;
    messages->end = MAX(messages->end, number + 1);
    struct incoming *message = *slot(inbox, number);
    if (!message && !(message = *slot(inbox, number) = new_message(nic, packet)))
        return false;
    if (message->size_bytes != packet->size_bytes || message->full_bytes != packet->full_bytes)
        return false;

    if (packet->position < WAN_MAX_GROUP)
        take_data(nic, inbox, message, packet);
    else if (!take_parity(message, packet))
        return false;
    repair_if_possible(nic, inbox, message, packet->group);
    while (!fifo_empty(messages) && (message = *slot(inbox, messages->first)) && !message->missing)
        deliver(nic, inbox, now_ns);
    return true;
}

void inboxes_close(struct wan *nic) {
    struct inbox *inbox, *next;
    HASH_ITER(hh, nic->inboxes, inbox, next) {
        while (!fifo_empty(&inbox->messages))
            deliver(nic, inbox, 0);
        HASH_DEL(nic->inboxes, inbox);
        free(inbox->messages.ring.items);
        free(inbox);
    }
}
