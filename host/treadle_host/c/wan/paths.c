/*
 * A peer's paths. Each is a UDP source port, on which the fabric keeps packets in order. So a
 * packet is lost as soon as a later one of its path is acknowledged without it. A path that has
 * gone idle gets probes, which show the fate of its last packets. Only a silent path times out.
 *
 * Leaving a path means giving it another port, which the switches hash to other links.
 */
#include "parts.h"

enum {
    FIRST_SOURCE_PORT = 0xC000,
    LEAST_INTERVAL_PACKETS = 32,
    STRETCH_ROUND_TRIPS = 16, /* a route may have grown longer, so the least delay is forgotten */
    DELAYS_TO_STAND = 3,
    LEAST_BURSTS_TO_LEAVE = 8,
    CROWDED = 8,              /* times the shortest queue */
    LIVE_TIMEOUT_NS = 50000000,
    MOST_DOUBLINGS = 4,
};
static const double TIMES_THE_BEST_LOSS = 4, LEAST_LOSS_TO_LEAVE = 0.02;

#define FOR_EACH_PATH(each, nic, peer) \
    for (struct path *each = (peer)->paths; each < (peer)->paths + (nic)->config.paths; each++)

static struct transmission *logged(const struct path *path, uint64_t number) {
    return ring_at(&path->log.ring, sizeof(struct transmission), number);
}

static void take_new_port(struct peer *peer, struct path *path) {
    peer->entropy = peer->entropy * 1664525 + 1013904223;
    path->source_port = (uint16_t)(FIRST_SOURCE_PORT | peer->entropy >> 18);
    path->least_round_trip_ns[0] = path->least_round_trip_ns[1] = path->queue_ns = UINT64_MAX;
    path->recent = (struct losses){0};
}

void paths_open(const struct wan *nic, struct peer *peer) {
    FOR_EACH_PATH(path, nic, peer) take_new_port(peer, path);
}

/* Returns NULL if no path is in use. */
struct path *paths_choose(const struct wan *nic, struct peer *peer) {
    for (uint32_t tried = 0; tried <= nic->config.paths; tried++) {
        if (peer->path_run < RUN_PACKETS && peer->paths[peer->path].state == PATH_IN_USE)
            return &peer->paths[peer->path];
        peer->path = (peer->path + 1) % nic->config.paths;
        peer->path_run = 0;
    }
    return NULL;
}

/* Gives `packet` its path and its number. Returns false when memory is short. */
bool path_record(struct peer *peer, struct path *path, struct transmission sent,
                 struct packet *packet) {
    packet->path = (uint8_t)(path - peer->paths);
    packet->number = (uint32_t)path->log.end;
    packet->source_port = path->source_port;
    struct transmission *room = fifo_push(&path->log, sizeof *room);
    if (!room)
        return false;
    *room = sent;
    path->sent_ns = sent.sent_ns;
    if (sent.block) {
        peer->heard_ns = peer->in_flight || peer->timeouts ? peer->heard_ns : sent.sent_ns;
        path->probe_gap_ns = 0;
        path->data_in_flight++;
        peer->in_flight++;
        peer->path_run++;
    }
    return true;
}

/* Takes a path's oldest transmission out of its log. */
static struct transmission settle(struct peer *peer, struct path *path) {
    struct transmission oldest = *logged(path, path->log.first++);
    path->data_in_flight -= oldest.block != NULL;
    peer->in_flight -= oldest.block != NULL;
    return oldest;
}

void paths_forget(struct peer *peer) {
    for (struct path *path = peer->paths; path < peer->paths + WAN_MAX_PATHS; path++)
        while (!fifo_empty(&path->log))
            block_release(settle(peer, path).block);
}

/* Puts all that is in flight ahead of what is already to be resent, which was sent after it. */
static void go_back(struct wan *nic, struct peer *peer, struct path *path, uint64_t now_ns) {
    struct fifo *resends = &peer->resends;
    uint64_t at = resends->first - path->data_in_flight;
    struct ring grown = {0};
    if (!ring_reserve(&grown, sizeof(struct transmission), at, resends->end)) {
        sender_fail(nic, peer, now_ns);
        return;
    }
    for (uint64_t each = resends->first; each < resends->end; each++)
        memcpy(ring_at(&grown, sizeof(struct transmission), each),
               ring_at(&resends->ring, sizeof(struct transmission), each),
               sizeof(struct transmission));
    free(resends->ring.items);
    *resends = (struct fifo){grown, at, resends->end};
    while (!fifo_empty(&path->log)) {
        struct transmission sent = settle(peer, path);
        if (sent.block)
            *(struct transmission *)ring_at(&grown, sizeof sent, at++) = sent;
    }
}

static void leave(struct peer *peer, struct path *path) {
    path->state = PATH_LEAVING;
    peer->paths_left++;
}

/* The share of a path's packets that began a burst of losses. Long bursts are no path's fault. */
static double burst_share(const struct path *path) {
    return path->recent.bursts / path->recent.packets;
}

static void leave_lossy_paths(const struct wan *nic, struct peer *peer) {
    const double enough_packets = LEAST_BURSTS_TO_LEAVE / LEAST_LOSS_TO_LEAVE;
    double best = 1;
    FOR_EACH_PATH(path, nic, peer)
        if (path->state == PATH_IN_USE && path->recent.packets >= enough_packets / 4)
            best = fmin(best, (path->recent.bursts + 1) / path->recent.packets);
    FOR_EACH_PATH(path, nic, peer) {
        if (path->state == PATH_IN_USE && path->recent.bursts >= LEAST_BURSTS_TO_LEAVE &&
            burst_share(path) > TIMES_THE_BEST_LOSS * best + LEAST_LOSS_TO_LEAVE)
            leave(peer, path);
        double kept = fmin(1, 4 * enough_packets / fmax(path->recent.packets, 1));
        path->recent.packets *= kept;
        path->recent.bursts *= kept;
    }
}

/* If only some paths have a queue, too many share a link. Moves one of them. */
static void leave_a_crowded_path(const struct wan *nic, struct peer *peer) {
    const struct interval *interval = &peer->interval;
    struct path *worst = NULL;
    FOR_EACH_PATH(path, nic, peer) {
        if (path->state != PATH_IN_USE)
            return; /* the last move has yet to show */
        worst = path->queue_ns == interval->longest_queue_ns ? path : worst;
    }
    if (worst && interval->longest_queue_ns >
                     CROWDED * interval->shortest_queue_ns + peer->rate.jitter_ns)
        leave(peer, worst);
}

static void end_interval(struct wan *nic, struct peer *peer, uint64_t now_ns) {
    struct interval *interval = &peer->interval;
    interval->shortest_queue_ns = UINT64_MAX;
    FOR_EACH_PATH(path, nic, peer) {
        interval->shortest_queue_ns = MIN(interval->shortest_queue_ns, path->queue_ns);
        if (path->queue_ns != UINT64_MAX)
            interval->longest_queue_ns = MAX(interval->longest_queue_ns, path->queue_ns);
        if (path->queue_ns != UINT64_MAX && path->delays >= DELAYS_TO_STAND)
            interval->standing_queue_ns = MAX(interval->standing_queue_ns, path->queue_ns);
    }
    interval->standing_queue_ns = MAX(interval->standing_queue_ns, interval->shortest_queue_ns);
    uint64_t cuts = peer->rate.cuts, round_trip_ns = peer->round_trip_ns;
    double usual_loss = losses_share(&peer->history);
    if (!rate_on_interval(&peer->rate, interval, usual_loss, round_trip_ns, now_ns))
        losses_learn(&peer->history, &interval->losses);
    if (peer->rate.cuts != cuts)
        leave_a_crowded_path(nic, peer);
    bool has_queue = rate_sees_queue(&peer->rate, interval, round_trip_ns);
    FOR_EACH_PATH(path, nic, peer) {
        path->queue_ns = UINT64_MAX;
        path->delays = 0;
        if (has_queue) /* then its losses say nothing of its links */
            path->recent = (struct losses){0};
    }
    leave_lossy_paths(nic, peer);
    *interval = (struct interval){0};
}

static void measure_delay(const struct wan *nic, struct peer *peer, struct path *path,
                          uint64_t sample_ns, uint64_t now_ns) {
    if (!peer->stretch_began_ns) /* the first sample replaces the guess */
        peer->round_trip_ns = MAX(sample_ns, 1);
    if (now_ns - peer->stretch_began_ns > STRETCH_ROUND_TRIPS * peer->round_trip_ns ||
        !peer->stretch_began_ns) {
        peer->stretch_began_ns = now_ns;
        FOR_EACH_PATH(each, nic, peer) {
            each->least_round_trip_ns[1] = each->least_round_trip_ns[0];
            each->least_round_trip_ns[0] = UINT64_MAX;
        }
    }
    int64_t error_ns = (int64_t)(sample_ns - peer->round_trip_ns);
    peer->round_trip_ns += (uint64_t)(error_ns / 16);
    peer->deviation_ns += (uint64_t)((llabs(error_ns) - (int64_t)peer->deviation_ns) / 4);

    uint64_t *least_ns = path->least_round_trip_ns;
    least_ns[0] = MIN(least_ns[0], sample_ns);
    path->delays++;
    path->queue_ns = MIN(path->queue_ns, sample_ns - MIN(least_ns[0], least_ns[1]));
}

static void count_fate(struct peer *peer, struct path *path, uint64_t sent_ns, bool is_lost) {
    struct interval *interval = &peer->interval;
    interval->first_ns = interval->losses.packets ? MIN(interval->first_ns, sent_ns) : sent_ns;
    interval->last_ns = MAX(interval->last_ns, sent_ns);
    struct losses *both[] = {&interval->losses, &path->recent};
    for (int each = 0; each < 2; each++) {
        both[each]->packets++;
        both[each]->lost += is_lost;
        both[each]->bursts += is_lost && !path->lost_last;
    }
    path->lost_last = is_lost;
}

void paths_on_ack(struct wan *nic, struct peer *peer, const struct packet *ack, uint64_t now_ns) {
    struct path *path = &peer->paths[ack->path];
    uint64_t highest = path->log.first + (uint32_t)(ack->number - (uint32_t)path->log.first);
    if (highest >= path->log.end)
        return;
    measure_delay(nic, peer, path, now_ns - logged(path, highest)->sent_ns, now_ns);
    peer->newest_answered_ns = MAX(peer->newest_answered_ns, logged(path, highest)->sent_ns);
    peer->heard_ns = now_ns;
    peer->timeouts = 0;
    if (path->state == PATH_SILENT)
        path->state = PATH_IN_USE;
    uint32_t marked = ack->arrivals.marked - path->marked;
    path->marked += marked;
    peer->interval.marked += marked;
    nic->totals.cnps += marked;
    if (marked) /* the delay is then a queue's, and not that of a longer route */
        peer->stretch_began_ns = now_ns;

    while (path->log.first <= highest) {
        uint64_t number = path->log.first;
        bool is_lost = highest - number >= ACK_WINDOW ||
                       !has_bit(ack->arrivals.bits, number % ACK_WINDOW);
        if (logged(path, number)->block)
            count_fate(peer, path, logged(path, number)->sent_ns, is_lost);
        if (is_lost && logged(path, number)->block && nic->config.recovery == WAN_GO_BACK_N) {
            go_back(nic, peer, path, now_ns);
            break;
        }
        struct transmission sent = settle(peer, path);
        if (sent.block && is_lost)
            sender_on_lost(nic, peer, &sent, now_ns);
        else if (sent.block)
            sender_on_acked(nic, &sent, now_ns);
    }
    const struct interval *interval = &peer->interval;
    if (interval->losses.packets >= LEAST_INTERVAL_PACKETS &&
        interval->last_ns - interval->first_ns >= peer->round_trip_ns / 4)
        end_interval(nic, peer, now_ns);
    peer_give_turn(nic, peer);
}

static uint64_t timeout_ns(const struct wan *nic, const struct peer *peer) {
    uint64_t usual_ns = 2 * peer->round_trip_ns + 4 * peer->deviation_ns;
    return (usual_ns + (nic->config.live ? LIVE_TIMEOUT_NS : 0))
           << MIN(peer->timeouts, MOST_DOUBLINGS);
}

static void time_out(struct wan *nic, struct peer *peer, struct path *path, uint64_t now_ns) {
    nic->totals.timeouts += path->state == PATH_IN_USE;
    peer->paths_left += path->state == PATH_IN_USE;
    if (nic->config.recovery == WAN_GO_BACK_N)
        go_back(nic, peer, path, now_ns);
    while (!fifo_empty(&path->log)) {
        struct transmission sent = settle(peer, path);
        if (sent.block)
            sender_on_lost(nic, peer, &sent, now_ns);
    }
    path->state = PATH_LEAVING;
}

/* While ACKs come, but none for a later packet, the oldest only waits in a growing queue. */
static bool is_overdue(const struct peer *peer, const struct path *path, uint64_t limit_ns,
                       uint64_t now_ns) {
    uint64_t sent_ns = fifo_empty(&path->log) ? now_ns : logged(path, path->log.first)->sent_ns;
    return now_ns - sent_ns > limit_ns &&
           (peer->newest_answered_ns > sent_ns || now_ns - peer->heard_ns > limit_ns);
}

void paths_on_tick(struct wan *nic, struct peer *peer, uint64_t now_ns) {
    uint64_t limit_ns = timeout_ns(nic, peer), first_gap_ns = peer->round_trip_ns / 32;
    FOR_EACH_PATH(path, nic, peer) {
        /* Probes that were left unanswered when all data was settled say nothing. */
        while (path->state == PATH_IN_USE && !fifo_empty(&path->log) &&
               !logged(path, path->log.first)->block &&
               now_ns - logged(path, path->log.first)->sent_ns > limit_ns)
            settle(peer, path);
        if (is_overdue(peer, path, limit_ns, now_ns))
            time_out(nic, peer, path, now_ns);
        if (path->state == PATH_LEAVING && !path->data_in_flight) {
            path->log.first = path->log.end;
            path->state = PATH_SILENT;
            path->probe_gap_ns = 0;
            take_new_port(peer, path);
        }
        bool is_unsure = path->data_in_flight || path->state == PATH_SILENT;
        if (is_unsure && now_ns - path->sent_ns >= MAX(path->probe_gap_ns, first_gap_ns)) {
            path->probe_gap_ns = MIN(2 * MAX(path->probe_gap_ns, first_gap_ns / 2), limit_ns / 8);
            peer->probes_wanted |= 1u << (path - peer->paths);
        }
    }
    if (now_ns - peer->heard_ns > limit_ns && (peer->in_flight || !paths_choose(nic, peer))) {
        peer->heard_ns = now_ns;
        if (peer->timeouts++ >= nic->config.retries)
            sender_fail(nic, peer, now_ns);
    }
}
