/* Chooses the sender's next frame, and writes it: pings first, then repairs, then new packets. */
#include <string.h>

#include "sender.h"

static struct headers headers_for(const struct sender *sender, enum kind kind) {
    const struct multicast *self = sender->self;
    return (struct headers){
        .job = self->config.job,
        .source = self->id,
        .entropy = sender->entropy,
        .kind = kind,
        .rank = self->config.rank,
        .incarnation = self->incarnation,
    };
}

static void write_ping(struct sender *sender, struct engine_frame *frame) {
    struct peer *peer = TAILQ_FIRST(&sender->suspended);
    while (!peer->ping_due)
        peer = TAILQ_NEXT(peer, link);
    want_ping(sender, peer, false);
    struct headers ping = headers_for(sender, KIND_PING);
    ping.set = set_of_one(sender->self->roster.ids[peer - sender->peers]);
    frame->stored = frame->length = headers_write(frame->data, sender->self->config.mac, &ping);
    sender->self->stats.pings++;
}

/*
 * Leaves in `sender->ids` the members to send to for this need, and returns how many.
 *
 * A suspended member may only have stalled briefly, so in a small set the first copy includes it
 * anyway. That saves resending everything to it alone, at the cost of reports that are not merged.
 */
static uint32_t gather(struct sender *sender, const struct packet *packet, enum need need) {
    uint32_t count = 0, suspended_count = 0;
    for (uint32_t i = 0; packet->pending && i < packet->message->part_count; i++) {
        const struct part *part = &packet->message->parts[i];
        const struct peer *peer = &sender->peers[part->rank];
        bool include_suspended = need == NEED_DATA && packet->first_pass && !peer->full &&
                                 packet->message->part_count <= MAX_LIST;
        if (packet->needs[i] == need && (!peer->suspended || include_suspended)) {
            sender->ids[count++] = part->id;
            suspended_count += peer->suspended;
        }
    }
    return count > suspended_count ? count : 0;
}

static enum merge_tiers merge_tiers_for(const struct sender *sender, const struct packet *packet,
                                        const struct member_set *set) {
    if (!sender->self->config.merges)
        return MERGE_NONE;
    if (packet->timeouts < 2)
        return MERGE_ALL;
    return packet->timeouts == 2 && set->form != MULTICAST_LIST ? MERGE_LEAVES : MERGE_NONE;
}

/* Copies the packet's stretch of preamble and payload. Returns its length. */
static uint32_t write_body(uint8_t *to, const struct packet *packet, uint32_t *payload_bytes) {
    const struct message *message = packet->message;
    uint64_t start = (uint64_t)packet->index * message->stride, border = message->preamble_bytes;
    uint64_t size = border + message->payload_bytes;
    uint64_t end = size - start < message->stride ? size : start + message->stride;
    uint64_t middle = border < start ? start : border > end ? end : border;
    if (middle > start)
        memcpy(to, message->preamble + start, middle - start);
    if (end > middle)
        memcpy(to + (middle - start), message->payload + (middle - border), end - middle);
    *payload_bytes = (uint32_t)(end - middle);
    return (uint32_t)(end - start);
}

/* Starts a round to the members that `headers` names. Returns how many those are. */
static uint32_t open_round(struct sender *sender, struct packet *packet, enum need need,
                           struct headers *headers) {
    const struct message *message = packet->message;
    uint32_t named = 0, awaited = 0;
    for (uint32_t i = find_part(message, sender->ids[0]); i < message->part_count; i++) {
        const struct part *part = &message->parts[i];
        if (packet->needs[i] == need &&
            set_contains(&sender->self->config, &headers->set, part->id)) {
            bool is_suspended = sender->peers[part->rank].suspended;
            packet->needs[i] = is_suspended ? NEED_PROBE : NEED_ANSWER;
            awaited += !is_suspended;
            named++;
        }
    }
    headers->round = sender->next_round++;
    headers->merge_tiers =
        awaited < named ? MERGE_NONE : merge_tiers_for(sender, packet, &headers->set);
    sender->rounds[headers->round % ROUND_HISTORY] = (struct round){
        .message = message->number,
        .index = packet->index,
        .number = headers->round,
        .sent_ns = sender->self->now_ns,
        .awaited = awaited ? awaited : named, /* 0 would mean that it has ended */
        .merged = headers->merge_tiers != MERGE_NONE,
    };
    packet->open_rounds++;
    return named;
}

static void write_round(struct sender *sender, struct engine_frame *frame, struct packet *packet,
                        enum need need, uint32_t count) {
    struct multicast *self = sender->self;
    const struct message *message = packet->message;
    struct headers headers = headers_for(sender, need == NEED_DATA ? KIND_DATA : KIND_PROBE);
    headers.set = set_cover(&self->config, self->id, sender->ids, count);
    headers.fragment.epoch = message->epoch;
    headers.fragment.index = packet->index;
    headers.fragment.message = message->number;
    headers.fragment.size = message->preamble_bytes + message->payload_bytes;
    headers.fragment.stride = message->stride;
    uint32_t named = open_round(sender, packet, need, &headers);

    uint32_t length = headers_write(frame->data, self->config.mac, &headers), payload_bytes = 0;
    if (need == NEED_DATA) {
        length += write_body(frame->data + length, packet, &payload_bytes);
        packet->data_round = headers.round;
    }
    if (need == NEED_PROBE) {
        self->stats.probes++;
    } else if (packet->first_pass) {
        uint32_t header_bytes = BIER_BYTES + set_bytes(&headers.set);
        self->stats.copies++;
        self->stats.header_bytes += header_bytes;
        self->stats.transport_bytes += length - ETHERNET_BYTES - header_bytes - payload_bytes;
        packet->first_pass = named < count;
    } else {
        self->stats.resent++;
    }
    frame->stored = frame->length = length;
    pace_on_send(&sender->pace, length, self->now_ns);
    sender->rounds[headers.round % ROUND_HISTORY].sent_bytes = sender->pace.sent_bytes;
}

bool sender_next_frame(struct sender *sender, struct engine_frame *frame) {
    if (sender->pings_due) {
        write_ping(sender, frame);
        return true;
    }
    if (!pace_has_room(&sender->pace) || sender->next_round - sender->oldest_round >= ROUND_HISTORY)
        return false;
    while (!STAILQ_EMPTY(&sender->queue) || !STAILQ_EMPTY(&sender->waiting)) {
        if ((sender->paced = sender->pace.next_send_ns > sender->self->now_ns))
            return false;
        struct packet *packet = STAILQ_FIRST(&sender->queue);
        if (!packet) {
            if (!begin_packet(sender))
                return false;
            continue;
        }
        for (enum need need = NEED_DATA; need <= NEED_PROBE; need++) {
            uint32_t count = gather(sender, packet, need);
            if (count) {
                write_round(sender, frame, packet, need, count);
                return true;
            }
        }
        dequeue_first(sender);
    }
    return false;
}
