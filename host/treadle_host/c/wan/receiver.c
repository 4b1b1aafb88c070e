/* Notes which packets have come on each path, and acknowledges them when their sender asks. */
#include "parts.h"

struct inbound_path {
    struct source *source;
    struct arrivals arrivals;
    uint16_t source_port; /* an ACK takes it too, so a new port changes both directions */
    uint32_t acknowledged;
    bool is_used, is_due;
};

/* Another NIC, as a sender. */
struct source {
    uint64_t key;
    UT_hash_handle hh;
    struct inbound_path paths[WAN_MAX_PATHS];
};

static struct source *source_of(struct wan *nic, const struct packet *packet) {
    struct source *source;
    uint64_t key = peer_key(packet->peer_ip, packet->peer_place);
    HASH_FIND(hh, nic->sources, &key, sizeof key, source);
    if (source || !(source = calloc(1, sizeof *source)))
        return source;
    source->key = key;
    HASH_ADD(hh, nic->sources, key, sizeof source->key, source);
    if (source->hh.tbl)
        return source;
    free(source);
    return NULL;
}

static void note_arrival(struct inbound_path *path, const struct packet *packet) {
    struct arrivals *arrivals = &path->arrivals;
    int32_t ahead = path->is_used ? (int32_t)(packet->number - arrivals->highest) : ACK_WINDOW;
    for (int32_t behind = 0; behind < MIN(ahead, ACK_WINDOW); behind++) {
        uint32_t at = (packet->number - (uint32_t)behind) % ACK_WINDOW;
        arrivals->bits[at / 8] &= (uint8_t)~(1 << at % 8);
    }
    if (ahead > 0) {
        arrivals->highest = packet->number;
        path->source_port = packet->source_port;
    }
    if (ahead > -ACK_WINDOW)
        set_bit(arrivals->bits, packet->number % ACK_WINDOW);
    arrivals->marked += packet->is_marked;
    path->is_used = true;
}

static void acknowledge(struct wan *nic, struct inbound_path *path) {
    struct inbound_path **room = fifo_push(&nic->acks_due, sizeof *room);
    if (room)
        *room = path;
    path->is_due = room;
}

void receiver_on_packet(struct wan *nic, const struct packet *packet, uint64_t now_ns) {
    struct source *source = source_of(nic, packet);
    if (!source || (packet->kind == DATA && !inbox_take(nic, packet, now_ns)))
        return;
    struct inbound_path *path = &source->paths[packet->path];
    path->source = source;
    note_arrival(path, packet);
    /* A full queue may drop in step with the runs, and take every packet that asks for an ACK. */
    bool is_overdue = path->arrivals.highest - path->acknowledged > RUN_PACKETS;
    if ((packet->flags & WANTS_ACK || is_overdue) && !path->is_due)
        acknowledge(nic, path);
}

bool receiver_next_ack(struct wan *nic, struct engine_frame *frame) {
    struct inbound_path **due = fifo_pop(&nic->acks_due, sizeof *due);
    if (!due)
        return false;
    struct inbound_path *path = *due;
    struct packet ack = packet_to(path->source->key, ACK);
    ack.path = (uint8_t)(path - path->source->paths);
    ack.source_port = path->source_port;
    ack.arrivals = path->arrivals;
    path->is_due = false;
    path->acknowledged = path->arrivals.highest;
    wire_write(frame, &nic->config, &ack, false);
    return true;
}

void receiver_repeat_acks(struct wan *nic) {
    for (struct source *source = nic->sources; source; source = source->hh.next)
        for (int each = 0; each < WAN_MAX_PATHS; each++)
            if (source->paths[each].is_used)
                acknowledge(nic, &source->paths[each]);
}

void receivers_close(struct wan *nic) {
    struct source *source, *next;
    HASH_ITER(hh, nic->sources, source, next) {
        HASH_DEL(nic->sources, source);
        free(source);
    }
    free(nic->acks_due.ring.items);
}
