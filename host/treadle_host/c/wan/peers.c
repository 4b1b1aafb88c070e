/* The peers take turns on the link, each at its own rate. */
#include "parts.h"

enum { TICKS_A_ROUND_TRIP = 64, LEAST_TICK_NS = 1000 };
enum { LIVE_TICK_NS = 1000000, LIVE_JITTER_NS = 3000000 };
static const double WINDOW_ROUND_TRIPS = 2.5;

static uint32_t frame_bytes(const struct wan *nic) {
    return nic->config.payload_bytes + WAN_DATA_OVERHEAD;
}

struct peer *peer_find(const struct wan *nic, uint32_t ip, uint8_t place) {
    struct peer *peer;
    uint64_t key = peer_key(ip, place);
    HASH_FIND(hh, nic->peers, &key, sizeof key, peer);
    return peer;
}

struct peer *peer_open(struct wan *nic, uint32_t ip, uint8_t place, uint16_t entropy,
                       uint64_t round_trip_ns) {
    struct peer *peer = peer_find(nic, ip, place);
    if (peer)
        return peer;
    size_t count = HASH_COUNT(nic->peers) + 1;
    if (!heap_reserve(&nic->paces, count) || !heap_reserve(&nic->ticks, count) ||
        !(peer = calloc(1, sizeof *peer)))
        return NULL;
    double rate_bps = (double)nic->config.rate_bps;
    peer->key = peer_key(ip, place);
    peer->entropy = entropy;
    peer->round_trip_ns = round_trip_ns;
    peer->deviation_ns = round_trip_ns / 4;
    peer->rate = (struct rate){.bps = rate_bps, .most_bps = rate_bps};
    peer->rate.jitter_ns = nic->config.live ? LIVE_JITTER_NS : 0;
    peer->line = line_new(frame_bytes(nic), rate_bps, nic->config.live);
    peer->resends.first = peer->resends.end = UINT64_MAX / 2; /* go-back-N adds to its front */
    TAILQ_INIT(&peer->sending);
    paths_open(nic, peer);
    HASH_ADD(hh, nic->peers, key, sizeof peer->key, peer);
    if (peer->hh.tbl)
        return peer;
    free(peer);
    return NULL;
}

void peer_give_turn(struct wan *nic, struct peer *peer) {
    if (!peer->has_turn && !peer->pace.place) {
        peer->has_turn = true;
        TAILQ_INSERT_TAIL(&nic->turns, peer, turn);
    }
}

double peer_packets_a_round_trip(const struct wan *nic, const struct peer *peer) {
    return (double)peer->round_trip_ns / line_time_ns(frame_bytes(nic), peer->rate.bps);
}

static double window_packets(const struct wan *nic, const struct peer *peer) {
    double packets = WINDOW_ROUND_TRIPS * peer_packets_a_round_trip(nic, peer) + 2 * RUN_PACKETS;
    uint64_t most = (nic->config.window_bytes - 1) / nic->config.payload_bytes + 1;
    return fmin(packets, (double)most);
}

static void keep_ticking(struct wan *nic, struct peer *peer, uint64_t now_ns) {
    uint64_t least_ns = nic->config.live ? LIVE_TICK_NS : LEAST_TICK_NS;
    if (!peer->tick.place)
        heap_set(&nic->ticks, &peer->tick,
                 now_ns + MAX(peer->round_trip_ns / TICKS_A_ROUND_TRIP, least_ns));
}

static bool next_probe(struct wan *nic, struct peer *peer, struct engine_frame *frame,
                       uint64_t now_ns) {
    while (peer->probes_wanted) {
        struct path *path = &peer->paths[__builtin_ctz(peer->probes_wanted)];
        peer->probes_wanted &= peer->probes_wanted - 1;
        struct packet probe = packet_to(peer->key, PROBE);
        probe.flags = WANTS_ACK;
        if (path_record(peer, path, (struct transmission){.sent_ns = now_ns}, &probe)) {
            wire_write(frame, &nic->config, &probe, false);
            return true;
        }
    }
    return false;
}

static bool next_data(struct wan *nic, struct peer *peer, struct engine_frame *frame,
                      uint64_t now_ns) {
    struct transmission next;
    struct path *path = paths_choose(nic, peer);
    if (!path || (double)peer->in_flight >= window_packets(nic, peer))
        return false;
    if (!line_is_free(&peer->line, now_ns)) {
        heap_set(&nic->paces, &peer->pace, line_deadline_ns(&peer->line, UINT64_MAX));
        return false;
    }
    if (!sender_next(nic, peer, &next, now_ns))
        return false;
    struct packet packet;
    bool has_payload = sender_fill(nic, &next, &packet, frame);
    if (!path_record(peer, path, next, &packet)) {
        block_release(next.block);
        sender_fail(nic, peer, now_ns);
        return false;
    }
    if (peer->path_run == RUN_PACKETS || (double)peer->in_flight >= window_packets(nic, peer))
        packet.flags |= WANTS_ACK;
    wire_write(frame, &nic->config, &packet, has_payload);
    line_occupy(&peer->line, frame->length, peer->rate.bps, now_ns);
    return true;
}

bool peers_next_frame(struct wan *nic, struct engine_frame *frame, uint64_t now_ns) {
    for (struct peer *peer; (peer = TAILQ_FIRST(&nic->turns));) {
        TAILQ_REMOVE(&nic->turns, peer, turn);
        peer->has_turn = false;
        keep_ticking(nic, peer, now_ns);
        if (next_probe(nic, peer, frame, now_ns) || next_data(nic, peer, frame, now_ns)) {
            peer_give_turn(nic, peer);
            return true;
        }
    }
    return false;
}

static struct alarm *take_due(struct heap *heap, uint64_t now_ns) {
    struct alarm *alarm = heap->count ? heap->alarms[1] : NULL;
    if (!alarm || alarm->due_ns > now_ns)
        return NULL;
    heap_cancel(heap, alarm);
    return alarm;
}

void peers_on_timer(struct wan *nic, uint64_t now_ns) {
    for (struct alarm *alarm; (alarm = take_due(&nic->paces, now_ns));)
        peer_give_turn(nic, OWNER_OF(alarm, struct peer, pace));
    for (struct alarm *alarm; (alarm = take_due(&nic->ticks, now_ns));) {
        struct peer *peer = OWNER_OF(alarm, struct peer, tick);
        paths_on_tick(nic, peer, now_ns);
        if (peer->in_flight || peer->unsent_packets || !fifo_empty(&peer->resends)) {
            keep_ticking(nic, peer, now_ns);
            peer_give_turn(nic, peer);
        }
    }
}

bool wan_peer_status(const struct wan *nic, uint32_t peer_ip, uint8_t place,
                     struct wan_peer_status *status) {
    const struct peer *peer = peer_find(nic, peer_ip, place);
    if (!peer)
        return false;
    *status = (struct wan_peer_status){.rate_bps = peer->rate.bps,
                                       .loss = losses_share(&peer->history),
                                       .burst_packets = losses_burst_packets(&peer->history),
                                       .round_trip_ns = peer->round_trip_ns,
                                       .acked_bytes = peer->acked_bytes,
                                       .parity_packets = peer->parity_packets,
                                       .rate_cuts = peer->rate.cuts,
                                       .paths_left = peer->paths_left};
    uint64_t places = peer->resends.ring.capacity;
    for (const struct path *path = peer->paths; path < peer->paths + nic->config.paths; path++) {
        status->paths_in_use += path->state == PATH_IN_USE;
        places += path->log.ring.capacity;
    }
    status->log_bytes = places * sizeof(struct transmission);
    return true;
}

void peers_close(struct wan *nic) {
    struct peer *peer, *next;
    HASH_ITER(hh, nic->peers, peer, next) sender_fail(nic, peer, 0);
    senders_close(nic);
    HASH_ITER(hh, nic->peers, peer, next) {
        HASH_DEL(nic->peers, peer);
        for (uint32_t each = 0; each < WAN_MAX_PATHS; each++)
            free(peer->paths[each].log.ring.items);
        free(peer->resends.ring.items);
        free(peer);
    }
    free(nic->paces.alarms);
    free(nic->ticks.alarms);
}
