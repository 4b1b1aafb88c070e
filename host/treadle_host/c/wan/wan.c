/* The WAN NIC as an engine: it dispatches arriving frames, and sends ACKs ahead of data. */
#include "parts.h"

enum { LAST_ACKS = 4 };

static void on_frame(struct engine *engine, const struct engine_frame *frame, uint64_t now_ns) {
    struct wan *nic = (struct wan *)engine;
    struct packet packet;
    struct peer *peer;
    enum frame_reading reading = wire_read(frame, &nic->config, &packet);
    if (reading != FRAME_GOOD)
        nic->totals.bad_frames += reading == FRAME_BAD;
    else if (packet.kind != ACK)
        receiver_on_packet(nic, &packet, now_ns);
    else if ((peer = peer_find(nic, packet.peer_ip, packet.peer_place)))
        paths_on_ack(nic, peer, &packet, now_ns);
}

static bool next_control_frame(struct engine *engine, struct engine_frame *frame, uint64_t now_ns) {
    (void)now_ns;
    struct wan *nic = (struct wan *)engine;
    if (!receiver_next_ack(nic, frame))
        return false;
    engine->has_news |= nic->is_leaving && fifo_empty(&nic->acks_due);
    return true;
}

static bool next_frame(struct engine *engine, struct engine_frame *frame, uint64_t now_ns) {
    return next_control_frame(engine, frame, now_ns) ||
           peers_next_frame((struct wan *)engine, frame, now_ns);
}

static void on_timer(struct engine *engine, uint64_t now_ns) {
    peers_on_timer((struct wan *)engine, now_ns);
}

static uint64_t soonest_ns(const struct heap *heap) {
    return heap->count ? heap->alarms[1]->due_ns : UINT64_MAX;
}

static uint64_t deadline_ns(const struct engine *engine) {
    const struct wan *nic = (const struct wan *)engine;
    return MIN(soonest_ns(&nic->paces), soonest_ns(&nic->ticks));
}

struct wan *wan_new(const struct wan_config *config) {
    struct wan *nic = calloc(1, sizeof *nic);
    if (!nic)
        return NULL;
    nic->engine = (struct engine){.ether_type = ETHER_TYPE_IPV4,
                                  .on_frame = on_frame,
                                  .on_timer = on_timer,
                                  .next_frame = next_frame,
                                  .deadline_ns = deadline_ns,
                                  .next_control_frame = next_control_frame};
    nic->config = *config;
    if (config->recovery == WAN_GO_BACK_N || config->recovery == WAN_NONE)
        nic->config.paths = 1;
    TAILQ_INIT(&nic->turns);
    return nic;
}

void wan_free(struct wan *nic) {
    peers_close(nic);
    receivers_close(nic);
    inboxes_close(nic);
    for (struct nic_completion each; wan_poll(nic, &each);)
        free(each.data);
    free(nic->completions.ring.items);
    free(nic);
}

bool wan_poll(struct wan *nic, struct nic_completion *completion) {
    return completions_take(&nic->completions, completion);
}

void wan_free_data(uint8_t *data) { free(data); }

bool wan_leave(struct wan *nic) {
    for (int copy = 0; copy < LAST_ACKS && !nic->is_leaving; copy++)
        receiver_repeat_acks(nic);
    nic->is_leaving = true;
    return fifo_empty(&nic->acks_due);
}

const struct nic_counters *wan_totals(const struct wan *nic) { return &nic->totals; }

uint32_t wan_connection_bytes(void) { return sender_connection_bytes() + inbox_bytes(); }
