/*
 * The sending ends of connections. A message is cut into blocks as it is sent, and each block gets
 * the parity that suits that moment. A group is done when as many of its packets are acknowledged
 * as it has data. It loses its spare packets first, and after that each lost one is sent again.
 */
#include <errno.h>

#include "erasure.h"
#include "parts.h"

static const double LIGHT_LOAD = 0.5; /* of a round trip's packets: parity then delays nobody */

struct outgoing {
    struct connection *connection;
    STAILQ_ENTRY(outgoing) next;
    const uint8_t *data; /* NULL for zeros */
    uint64_t size_bytes;
    uint32_t number, packets, in_blocks, open_blocks;
};

struct connection {
    uint64_t key;
    UT_hash_handle hh;
    struct peer *peer;
    LIST_ENTRY(connection) of_peer;
    TAILQ_ENTRY(connection) turn;
    bool is_sending, has_last, has_failed;
    STAILQ_HEAD(, outgoing) messages;
    struct outgoing *uncut; /* the first with packets that are in no block */
    struct block *block;    /* the one that is being sent */
    uint32_t next_number;
    uint64_t unsent_packets;
    struct nic_counters counters;
};

uint32_t sender_connection_bytes(void) { return sizeof(struct connection); }

static struct connection *find(const struct wan *nic, uint32_t peer_ip, uint32_t queue_pair) {
    struct connection *connection;
    uint64_t key = queue_pair_key(peer_ip, queue_pair);
    HASH_FIND(hh, nic->connections, &key, sizeof key, connection);
    return connection;
}

static struct connection *open_connection(struct wan *nic, struct peer *peer, uint64_t key) {
    struct connection *connection = peer ? calloc(1, sizeof *connection) : NULL;
    if (!connection)
        return NULL;
    connection->key = key;
    connection->peer = peer;
    STAILQ_INIT(&connection->messages);
    HASH_ADD(hh, nic->connections, key, sizeof key, connection);
    if (!connection->hh.tbl) {
        free(connection);
        return NULL;
    }
    keep_chains_short(connection->hh.tbl);
    LIST_INSERT_HEAD(&peer->connections, connection, of_peer);
    return connection;
}

static void close_connection(struct wan *nic, struct connection *connection) {
    HASH_DEL(nic->connections, connection);
    LIST_REMOVE(connection, of_peer);
    free(connection);
}

/* Keeps the connection in its peer's round if, and only if, it has something that it may send. */
static void update_turn(struct connection *connection) {
    struct peer *peer = connection->peer;
    const struct outgoing *uncut = connection->uncut, *oldest = STAILQ_FIRST(&connection->messages);
    bool can_send = connection->block || (uncut && uncut->number - oldest->number < MESSAGES_AHEAD);
    if (can_send && !connection->is_sending)
        TAILQ_INSERT_TAIL(&peer->sending, connection, turn);
    else if (!can_send && connection->is_sending)
        TAILQ_REMOVE(&peer->sending, connection, turn);
    peer->sending_count += can_send - connection->is_sending;
    connection->is_sending = can_send;
}

int wan_send_bytes(struct wan *nic, uint32_t peer_ip, uint32_t queue_pair, uint16_t entropy,
                   uint64_t round_trip_ns, uint64_t size_bytes, bool last, uint64_t now_ns,
                   const uint8_t *data) {
    (void)now_ns;
    uint64_t packets = packets_of(size_bytes, nic->config.payload_bytes);
    if (packets > UINT32_MAX)
        return EMSGSIZE;
    struct connection *connection = find(nic, peer_ip, queue_pair);
    if (!connection) {
        uint8_t place = (uint8_t)(queue_pair >> WAN_PLACE_SHIFT);
        struct peer *peer = peer_open(nic, peer_ip, place, entropy, round_trip_ns);
        connection = open_connection(nic, peer, queue_pair_key(peer_ip, queue_pair));
    }
    if (connection && (connection->has_last || connection->has_failed))
        return EPIPE;
    struct outgoing *message = connection ? malloc(sizeof *message) : NULL;
    if (!message)
        return ENOMEM;
    *message = (struct outgoing){.connection = connection,
                                 .data = data,
                                 .size_bytes = size_bytes,
                                 .number = connection->next_number++,
                                 .packets = (uint32_t)packets};
    STAILQ_INSERT_TAIL(&connection->messages, message, next);
    connection->uncut = connection->uncut ? connection->uncut : message;
    connection->has_last = last;
    connection->unsent_packets += packets;
    connection->peer->unsent_packets += packets;
    update_turn(connection);
    peer_give_turn(nic, connection->peer);
    return 0;
}

int wan_send(struct wan *nic, uint32_t peer_ip, uint32_t queue_pair, uint16_t entropy,
             uint64_t round_trip_ns, uint64_t size_bytes, bool last, uint64_t now_ns) {
    return wan_send_bytes(nic, peer_ip, queue_pair, entropy, round_trip_ns, size_bytes, last,
                          now_ns, NULL);
}

static uint32_t group_size(const struct block *block, uint32_t group) {
    return (block->count - group - 1) / block->stride + 1;
}

static uint32_t group_of(const struct block *block, uint32_t packet) {
    return (packet < block->count ? packet : packet - block->count) % block->stride;
}

static uint32_t adaptive_parity(const struct wan *nic, const struct connection *connection,
                                const struct block *block) {
    const struct peer *peer = connection->peer;
    double round_trip = peer_packets_a_round_trip(nic, peer) + 1;
    /* While it sends the rest, its peer's other connections take their turns too. */
    double before_its_end = fmin((double)(connection->unsent_packets - block->count) *
                                     peer->sending_count,
                                 (double)(peer->unsent_packets - block->count));
    bool is_light = (double)(peer->unsent_packets + peer->in_flight) < LIGHT_LOAD * round_trip;
    uint32_t size = group_size(block, 0);
    struct parity_request request = {
        .size = size,
        .stride = block->stride,
        .groups = fmax(fmin(block->message->packets, round_trip) / size, 1),
        .free_resends = (uint32_t)fmin(before_its_end / round_trip, 100),
        .most = MIN(is_light ? 2 * size + 1 : size / 4 + 1, WAN_MAX_PARITY),
    };
    return parity_choose(&peer->history, &request);
}

static struct block *cut_block(struct wan *nic, struct connection *connection) {
    struct outgoing *message = connection->uncut;
    struct block *block = malloc(sizeof *block);
    if (!block)
        return NULL;
    enum wan_recovery recovery = nic->config.recovery;
    uint32_t group = recovery == WAN_ERASURE ? nic->config.group : WAN_MAX_GROUP;
    /* Even blocks, since a short one at the end would stand fewer bursts. */
    uint32_t left = message->packets - message->in_blocks;
    uint32_t count = (left - 1) / ((left - 1) / (MAX_STRIDE * group) + 1) + 1;
    *block = (struct block){.message = message,
                            .first = message->in_blocks,
                            .count = (uint16_t)count,
                            .stride = (uint8_t)((count - 1) / group + 1),
                            .references = 1};
    block->parity = (uint8_t)(recovery == WAN_ERASURE    ? nic->config.parity
                              : recovery == WAN_ADAPTIVE ? adaptive_parity(nic, connection, block)
                                                         : 0);
    for (; block->open_groups < block->stride; block->open_groups++) {
        block->groups[block->open_groups].missing = (uint16_t)group_size(block, block->open_groups);
        block->groups[block->open_groups].spare = block->parity;
    }
    message->open_blocks++;
    if ((message->in_blocks += count) == message->packets)
        connection->uncut = STAILQ_NEXT(message, next);
    return block;
}

void block_release(struct block *block) {
    if (block && !--block->references)
        free(block);
}

static bool is_needed(const struct transmission *sent) {
    return sent->block->groups[group_of(sent->block, sent->packet)].missing;
}

static bool next_resend(struct wan *nic, struct peer *peer, struct transmission *next,
                        uint64_t now_ns) {
    while (!fifo_empty(&peer->resends)) {
        *next = *(struct transmission *)ring_at(&peer->resends.ring, sizeof *next,
                                                peer->resends.first);
        if (now_ns - next->sent_ns < nic->config.resend_after_ns)
            return false;
        peer->resends.first++;
        if (is_needed(next)) {
            COUNT(nic, next->block->message->connection, resent_packets, 1);
            next->is_last = fifo_empty(&peer->resends) && TAILQ_EMPTY(&peer->sending);
            return true;
        }
        block_release(next->block);
    }
    return false;
}

static bool next_new(struct wan *nic, struct peer *peer, struct transmission *next,
                     uint64_t now_ns) {
    struct connection *connection = TAILQ_FIRST(&peer->sending);
    if (!connection)
        return false;
    if (!connection->block && !(connection->block = cut_block(nic, connection))) {
        sender_fail(nic, peer, now_ns);
        return false;
    }
    struct block *block = connection->block;
    *next = (struct transmission){.block = block, .packet = block->sent++};
    block->references++;
    bool is_data = next->packet < block->count;
    connection->unsent_packets -= is_data;
    peer->unsent_packets -= is_data;
    peer->parity_packets += !is_data;
    bool ends_block = block->sent == block->count + block->parity * block->stride;
    bool ends_message = block->first + block->count == block->message->packets;
    next->is_last = ends_message && (ends_block || block->sent == block->count);
    if (ends_block) {
        block_release(block);
        connection->block = NULL;
        update_turn(connection);
    }
    if (!connection->is_sending || ++peer->run == RUN_PACKETS) {
        peer->run = 0;
        if (connection->is_sending) {
            TAILQ_REMOVE(&peer->sending, connection, turn);
            TAILQ_INSERT_TAIL(&peer->sending, connection, turn);
        }
    }
    return true;
}

/* The caller takes over the transmission's reference to its block. */
bool sender_next(struct wan *nic, struct peer *peer, struct transmission *next, uint64_t now_ns) {
    bool has_next = next_resend(nic, peer, next, now_ns) || next_new(nic, peer, next, now_ns);
    next->sent_ns = now_ns;
    return has_next;
}

static void write_parity(const struct outgoing *message, const struct packet *packet,
                         uint8_t *out) {
    const uint8_t *data[WAN_MAX_GROUP];
    uint8_t padded[ENGINE_MAX_FRAME];
    for (uint32_t each = 0; each < packet->group.size; each++) {
        uint64_t index = packet->group.first + each * packet->group.stride;
        uint32_t bytes = bytes_of_packet(message->size_bytes, packet->full_bytes, index);
        data[each] = message->data + index * packet->full_bytes;
        if (bytes < packet->payload_bytes) {
            memset(padded + bytes, 0, packet->payload_bytes - bytes);
            data[each] = memcpy(padded, data[each], bytes);
        }
    }
    erasure_encode(data, packet->group.size, packet->payload_bytes, packet->position, out);
}

/* Describes a transmission in `packet`. Returns whether it has written the payload into `frame`. */
bool sender_fill(struct wan *nic, const struct transmission *next, struct packet *packet,
                 struct engine_frame *frame) {
    const struct block *block = next->block;
    const struct outgoing *message = block->message;
    uint32_t group = group_of(block, next->packet), full_bytes = nic->config.payload_bytes;
    bool is_data = next->packet < block->count;
    uint64_t index = is_data ? block->first + next->packet : 0;
    COUNT(nic, message->connection, sent_packets, 1);

    *packet = packet_to(message->connection->key, DATA);
    packet->flags = next->is_last * WANTS_ACK | (nic->config.recovery == WAN_NONE) * IS_UNRELIABLE;
    packet->message = message->number;
    packet->size_bytes = message->size_bytes;
    packet->full_bytes = (uint16_t)full_bytes;
    packet->payload_bytes = bytes_of_packet(message->size_bytes, full_bytes, index);
    packet->group = (struct group){(uint32_t)index, 1, 0};
    if (block->parity) {
        packet->group =
            (struct group){block->first + group, block->stride, (uint8_t)group_size(block, group)};
        packet->position = (uint8_t)(is_data ? next->packet / block->stride
                                             : WAN_MAX_GROUP + (next->packet - block->count) /
                                                                   block->stride);
    }
    frame->flow = packet->queue_pair - 1;

    uint8_t *payload = frame->data + WAN_DATA_OVERHEAD;
    if (message->data && is_data)
        memcpy(payload, message->data + index * full_bytes, packet->payload_bytes);
    else if (message->data)
        write_parity(message, packet, payload);
    else if (nic->config.live)
        memset(payload, 0, packet->payload_bytes);
    return message->data || nic->config.live;
}

static void retire(struct wan *nic, struct connection *connection, enum nic_outcome outcome,
                   uint64_t now_ns) {
    struct outgoing *oldest = STAILQ_FIRST(&connection->messages);
    STAILQ_REMOVE_HEAD(&connection->messages, next);
    completions_add(&nic->completions, &nic->engine, connection->key,
                    (struct nic_completion){.outcome = outcome,
                                            .message = oldest->number,
                                            .size_bytes = oldest->size_bytes,
                                            .time_ns = now_ns,
                                            .counters = connection->counters});
    free(oldest);
}

static void on_block_done(struct wan *nic, struct block *block, uint64_t now_ns) {
    struct connection *connection = block->message->connection;
    block->message->open_blocks--;
    block->message = NULL;
    if (connection->block == block) { /* its last parity is not needed */
        block_release(block);
        connection->block = NULL;
    }
    for (struct outgoing *oldest; (oldest = STAILQ_FIRST(&connection->messages)) &&
                                  oldest->in_blocks == oldest->packets && !oldest->open_blocks;)
        retire(nic, connection, NIC_SENT, now_ns);
    update_turn(connection);
    if (connection->has_last && STAILQ_EMPTY(&connection->messages))
        close_connection(nic, connection);
}

void sender_on_acked(struct wan *nic, const struct transmission *acked, uint64_t now_ns) {
    struct block *block = acked->block;
    if (is_needed(acked)) {
        /* Whichever packet it is, it counts for the bytes of one of its group's data packets. */
        struct outgoing *message = block->message;
        uint32_t group = group_of(block, acked->packet), left = --block->groups[group].missing;
        uint32_t bytes = bytes_of_packet(message->size_bytes, nic->config.payload_bytes,
                                         block->first + group + left * block->stride);
        COUNT(nic, message->connection, acked_bytes, bytes);
        message->connection->peer->acked_bytes += bytes;
        if (!left && !--block->open_groups)
            on_block_done(nic, block, now_ns);
    }
    block_release(block);
}

void sender_on_lost(struct wan *nic, struct peer *peer, const struct transmission *lost,
                    uint64_t now_ns) {
    uint8_t *spare = &lost->block->groups[group_of(lost->block, lost->packet)].spare;
    struct transmission *room;
    if (nic->config.recovery == WAN_NONE) {
        sender_on_acked(nic, lost, now_ns);
    } else if (*spare || !is_needed(lost)) {
        *spare -= *spare > 0;
        block_release(lost->block);
    } else if ((room = fifo_push(&peer->resends, sizeof *room))) {
        *room = *lost;
    } else {
        block_release(lost->block);
        sender_fail(nic, peer, now_ns);
    }
}

/* Fails all of a peer's messages. Their connections take no more, which would leave a gap. */
void sender_fail(struct wan *nic, struct peer *peer, uint64_t now_ns) {
    paths_forget(peer);
    for (struct transmission *each; (each = fifo_pop(&peer->resends, sizeof *each));)
        block_release(each->block);
    struct connection *connection;
    LIST_FOREACH(connection, &peer->connections, of_peer) {
        connection->has_failed |= !STAILQ_EMPTY(&connection->messages);
        while (!STAILQ_EMPTY(&connection->messages))
            retire(nic, connection, NIC_FAILED, now_ns);
        block_release(connection->block);
        connection->block = NULL;
        connection->uncut = NULL;
        connection->unsent_packets = 0;
        update_turn(connection);
    }
    peer->unsent_packets = peer->timeouts = 0;
}

void senders_close(struct wan *nic) {
    struct connection *connection, *next;
    HASH_ITER(hh, nic->connections, connection, next) close_connection(nic, connection);
}

bool wan_sender_status(const struct wan *nic, uint32_t peer_ip, uint32_t queue_pair,
                       struct nic_status *status) {
    const struct connection *connection = find(nic, peer_ip, queue_pair);
    if (connection)
        *status = (struct nic_status){
            .rate_bps = connection->peer->rate.bps / MAX(connection->peer->sending_count, 1),
            .window_bytes = INFINITY,
            .counters = connection->counters};
    return connection;
}
