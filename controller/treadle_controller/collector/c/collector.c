#define _GNU_SOURCE
#include "collector.h"

#include <pthread.h>
#include <stddef.h>
#include <sys/socket.h>
#include <time.h>

#include "report.h"
#include "scopes.h"
#include "table.h"

enum { SENDERS = 16384, WAITING = 8192, BATCH = 32, DATAGRAM_BYTES = 9216 };
enum { SEQUENCE_MASK = (1 << 22) - 1, MOST_LATE = 1024, VERSION_1_BYTES = 16 };

struct sender {
    uint32_t node, hardware_id; /* the key */
    uint32_t next_sequence;
    bool known;
    uint64_t lost;
};

/* An INT stack is reported apart from its last hop, and waits for that report. A switch gives all
 * packets of a batch one timestamp, so `turn` numbers a flow's packets that share one. */
struct arrival_key {
    struct flow_key flow;
    uint64_t time;
    uint32_t node, turn;
};

struct arrival {
    struct arrival_key key;
    uint32_t stacks, joined;
};

struct waiting_stack {
    struct arrival_key key;
    struct stack stack;
};

struct collector {
    pthread_mutex_t lock;
    struct collector_counts counts;
    struct int_settings settings;
    struct scopes scopes;
    uint64_t now_ns;
    struct table senders, arrivals, stacks, flows, branches, samples;
    struct path paths[COLLECTOR_PATHS];
};

static void copy_stack(struct stack *to, const struct stack *from) {
    memcpy(to, from, offsetof(struct stack, data) + from->bytes);
}

static void copy_addresses(uint8_t ipv6[32], const struct report *report) {
    if (report->flow.kind == FLOW_IPV6)
        memcpy(ipv6, report->ipv6, 32);
}

/* Keys stay short, and so quick to hash, with 64 bits in place of an IPv6 flow's addresses. */
static void digest_addresses(const struct collector *collector, struct report *report) {
    uint64_t digest = collector->flows.seed;
    for (uint32_t at = 0; at < 32; at += 4)
        digest = mix(digest, load(report->ipv6 + at, 4));
    report->flow.source = digest >> 32;
    report->flow.destination = digest;
}

static void count_losses(struct collector *collector, const struct group *group) {
    struct sender key = {.node = group->node, .hardware_id = group->hardware_id};
    struct sender *sender = table_find(&collector->senders, &key, true, collector->now_ns);
    uint32_t ahead = (group->sequence - sender->next_sequence) & SEQUENCE_MASK;
    if (!sender->known || (!group->sequence && ahead > MOST_LATE)) {
        sender->lost = 0; /* the switch has restarted, or the collector has */
    } else if (ahead <= SEQUENCE_MASK / 2) {
        sender->lost += ahead;
        collector->counts.lost += ahead;
    } else if (SEQUENCE_MASK - ahead < MOST_LATE && sender->lost) { /* late, and not lost */
        sender->lost--;
        collector->counts.lost--;
        return;
    }
    sender->known = true;
    sender->next_sequence = (group->sequence + 1) & SEQUENCE_MASK;
}

static void tally(struct collector *collector, struct table *table, const struct report *report,
                  enum sighting_kind kind, uint16_t port, uint8_t detail) {
    struct sighting_key key = {report->flow, report->hop.node, port, kind, detail};
    struct sighting *sighting = table_find(table, &key, true, collector->now_ns);
    copy_addresses(sighting->ipv6, report);
    sighting->latest = report->hop;
    sighting->seen_ns = collector->now_ns;
    sighting->count++;
    sighting->depth_sum += report->hop.depth;
    sighting->latency_sum += report->hop.latency;
    sighting->timed += !!(report->hop.known_bits & INT_LATENCY);
    if (report->hop.depth > sighting->peak_depth)
        sighting->peak_depth = report->hop.depth;
}

/* A packet with no locator shows its scope only once it has its receiver's address, which is after
 * its stack has been reported. So the scope is left out. */
static struct arrival_key arrival_of(const struct report *report) {
    struct arrival_key key = {report->flow, report->hop.ingress_time, report->hop.node, 0};
    key.flow.scope = 0;
    return key;
}

/* Whether the report has a stack, and of its own hop only the time by which to join the rest. */
static bool awaits_last_hop(const struct report *report) {
    const struct stack *stack = &report->stack;
    if (report->is_own)
        return report->has_stack && !(report->hop.metadata_bits & INT_PORTS);
    if (!report->has_stack || report->hop.metadata_bits != INT_INGRESS_TIME)
        return false;
    bool has_own_hop = stack->bytes && stack->instructions & INT_NODE &&
                       load(stack->data, 4) == report->hop.node;
    return !has_own_hop && stack->instructions & INT_KNOWN & ~(INT_NODE | INT_INGRESS_TIME);
}

static void keep_stack(struct collector *collector, const struct report *report) {
    struct arrival_key key = arrival_of(report);
    struct arrival *arrival = table_find(&collector->arrivals, &key, true, collector->now_ns);
    key.turn = arrival->stacks++;
    struct waiting_stack *waiting = table_find(&collector->stacks, &key, true, collector->now_ns);
    copy_stack(&waiting->stack, &report->stack);
}

/* Attaches the waiting INT stack to its last hop's report, or an empty one if none waits. */
static bool join_stack(struct collector *collector, struct report *report) {
    report->stack = (struct stack){.complete = true};
    struct arrival_key key = arrival_of(report);
    struct arrival *arrival = table_find(&collector->arrivals, &key, false, collector->now_ns);
    if (!arrival)
        return false;
    key.turn = arrival->joined++;
    if (arrival->joined == arrival->stacks)
        table_remove(&collector->arrivals, arrival);
    struct waiting_stack *waiting = table_find(&collector->stacks, &key, false, collector->now_ns);
    if (waiting) {
        copy_stack(&report->stack, &waiting->stack);
        table_remove(&collector->stacks, waiting);
    }
    return true;
}

static void follow_route(struct flow *flow) {
    const struct stack *stack = &flow->path.stack;
    const struct hop *last = &flow->path.last;
    uint32_t place_bytes = 4 * __builtin_popcount(stack->instructions & (INT_NODE | INT_PORTS));
    uint64_t route = mix(last->node, (uint32_t)last->ingress_port << 16 | last->egress_port);
    flow->stack_latency = 0;
    for (uint32_t hop = 0; hop < stack->bytes; hop += stack->hop_bytes) {
        for (uint32_t at = 0; at < place_bytes; at += 4)
            route = mix(route, load(stack->data + hop + at, 4));
        if (stack->instructions & INT_LATENCY) {
            uint32_t latency = load(stack->data + hop + place_bytes, 4);
            flow->stack_latency += latency == UINT32_MAX ? 0 : latency; /* all ones: unavailable */
        }
    }
    flow->route_changes +=
        flow->route && flow->route != (route | 1) && !is_sprayed(&flow->path.flow);
    flow->route = route | 1;
}

static uint64_t add_path(struct collector *collector, const struct report *report) {
    struct path *path = &collector->paths[collector->counts.paths++ % COLLECTOR_PATHS];
    path->flow = report->flow;
    path->last = report->hop;
    copy_addresses(path->ipv6, report);
    copy_stack(&path->stack, &report->stack);
    return path->number = collector->counts.paths;
}

static void take_last_hop(struct collector *collector, const struct report *report) {
    struct flow *flow = table_find(&collector->flows, &report->flow, true, collector->now_ns);
    flow->seen_ns = collector->now_ns;
    flow->path.last = report->hop;
    copy_addresses(flow->path.ipv6, report);
    if (report->same_stack)
        return;
    flow->path.number = add_path(collector, report);
    /* A lost stack is no change of route. */
    if (report->stack.bytes || !flow->path.stack.bytes) {
        copy_stack(&flow->path.stack, &report->stack);
        follow_route(flow);
    }
}

static uint16_t port_of(const struct hop *hop) {
    return hop->egress_port == REPORT_NO_PORT ? hop->ingress_port : hop->egress_port;
}

/* Takes the report of a switch that reports only itself: for a job, or with INT-MX or INT-XD. */
static void take_branch(struct collector *collector, const struct report *report) {
    bool leaves = report->hop.egress_port != REPORT_NO_PORT;
    tally(collector, &collector->branches, report, leaves ? SEEN_LEAVING : SEEN_ABSORBED,
          port_of(&report->hop), 0);
}

static void take_tracked(struct collector *collector, struct report *report) {
    if (report->flow.kind != FLOW_IP && report->flow.kind != FLOW_IPV6) {
        take_branch(collector, report);
        return;
    }
    collector->counts.unshown[UNSHOWN_LONG_STACK] += report->stack_is_cut;
    collector->counts.unshown[UNSHOWN_NO_NODE_IDS] +=
        report->has_stack && !(report->stack.instructions & INT_NODE);
    if (!report->intermediate && awaits_last_hop(report)) {
        keep_stack(collector, report);
        return;
    }
    bool has_stack = report->has_stack || report->same_stack || join_stack(collector, report);
    if (!report->intermediate && (has_stack || report->is_own)) {
        take_last_hop(collector, report);
        return;
    }
    /* Only a part of the path, which must not pass for a change of route. */
    report->stack.complete = false;
    add_path(collector, report);
    if (!has_stack)
        take_branch(collector, report);
}

static void take_report(struct collector *collector, struct report *report) {
    struct collector_counts *counts = &collector->counts;
    const struct hop *hop = &report->hop;
    counts->received++;
    counts->flow += report->tracked;
    counts->queue += report->congested;
    counts->drop += report->dropped;
    if (report->unshown == UNSHOWN_REPORT_TYPE) {
        counts->unshown[UNSHOWN_REPORT_TYPE]++;
        return;
    }
    if (report->flow.kind == FLOW_IPV6)
        digest_addresses(collector, report);
    if (report->flow.kind == FLOW_IP || report->flow.kind == FLOW_IPV6)
        report->flow.scope = scope_of(&collector->scopes, report->ethernet);
    /* A drop or a queue is of use even if its packet cannot be read: that may be why it dropped. */
    if (report->dropped) {
        counts->unshown[UNSHOWN_DROP_CODE] += !report->is_own;
        tally(collector, &collector->samples, report, SEEN_DROPPED, port_of(hop), report->reason);
        return;
    }
    if (report->congested && (~hop->known_bits & (INT_PORTS | INT_QUEUE)))
        counts->unshown[UNSHOWN_NO_QUEUE]++;
    else if (report->congested)
        tally(collector, &collector->samples, report, SEEN_QUEUED, port_of(hop), hop->queue);
    if (report->tracked && report->unshown)
        counts->unshown[report->unshown]++;
    else if (report->tracked)
        take_tracked(collector, report);
}

static bool take_datagram(struct collector *collector, struct bytes rest, bool framed) {
    struct group group;
    if (framed && !read_envelope(&rest))
        return false;
    if (rest.size >= VERSION_1_BYTES && rest.data[0] >> 4 == 1) {
        collector->counts.unshown[UNSHOWN_REPORT_VERSION]++;
        return true;
    }
    if (!read_group(&rest, &group))
        return false;
    count_losses(collector, &group);
    do {
        struct report report;
        if (!read_report(&rest, group.node, &collector->settings, &report))
            return false;
        take_report(collector, &report);
    } while (rest.size);
    return true;
}

void collector_take(struct collector *collector, const uint8_t *data, uint32_t size, bool framed,
                    uint64_t now_ns) {
    pthread_mutex_lock(&collector->lock);
    collector->now_ns = now_ns;
    collector->counts.malformed += !take_datagram(collector, (struct bytes){data, size}, framed);
    pthread_mutex_unlock(&collector->lock);
}

int collector_receive(struct collector *collector, int fd, bool framed) {
    uint8_t buffers[BATCH][DATAGRAM_BYTES];
    struct iovec parts[BATCH];
    struct mmsghdr messages[BATCH];
    for (int i = 0; i < BATCH; i++) {
        parts[i] = (struct iovec){buffers[i], DATAGRAM_BYTES};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i], .msg_iovlen = 1};
    }
    int count = recvmmsg(fd, messages, BATCH, MSG_WAITFORONE, NULL);
    if (count < 0)
        return count;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (int i = 0; i < count; i++)
        collector_take(collector, buffers[i], messages[i].msg_len, framed,
                       now.tv_sec * UINT64_C(1000000000) + now.tv_nsec);
    return count;
}

void collector_configure(struct collector *collector, const struct int_settings *settings) {
    pthread_mutex_lock(&collector->lock);
    collector->settings = *settings;
    pthread_mutex_unlock(&collector->lock);
}

bool collector_set_scopes(struct collector *collector, const struct mac_scope *scopes,
                          uint32_t count) {
    struct mac_scope *copied = calloc(count + 1, sizeof *copied);
    if (!copied)
        return false;
    memcpy(copied, scopes, count * sizeof *copied);
    pthread_mutex_lock(&collector->lock);
    free(collector->scopes.by_mac);
    collector->scopes = (struct scopes){copied, count};
    pthread_mutex_unlock(&collector->lock);
    return true;
}

struct collector_counts collector_counts(struct collector *collector) {
    pthread_mutex_lock(&collector->lock);
    struct collector_counts counts = collector->counts;
    counts.evicted =
        collector->flows.evicted + collector->branches.evicted + collector->samples.evicted;
    pthread_mutex_unlock(&collector->lock);
    return counts;
}

uint32_t collector_paths(struct collector *collector, uint64_t after, struct path *out) {
    pthread_mutex_lock(&collector->lock);
    uint64_t end = collector->counts.paths;
    if (end > COLLECTOR_PATHS && after < end - COLLECTOR_PATHS)
        after = end - COLLECTOR_PATHS;
    uint32_t count = 0;
    while (after < end)
        out[count++] = collector->paths[after++ % COLLECTOR_PATHS];
    pthread_mutex_unlock(&collector->lock);
    return count;
}

static uint32_t copy(struct collector *collector, struct table *table, uint64_t since_ns,
                     bool clears, void *out) {
    pthread_mutex_lock(&collector->lock);
    uint32_t count = table_copy(table, since_ns, out);
    if (clears && count)
        table_clear(table);
    pthread_mutex_unlock(&collector->lock);
    return count;
}

uint32_t collector_flows(struct collector *collector, uint64_t since_ns, struct flow *out) {
    return copy(collector, &collector->flows, since_ns, false, out);
}

uint32_t collector_branches(struct collector *collector, uint64_t since_ns, struct sighting *out) {
    return copy(collector, &collector->branches, since_ns, false, out);
}

uint32_t collector_samples(struct collector *collector, struct sighting *out) {
    return copy(collector, &collector->samples, 0, true, out);
}

struct collector *collector_new(uint64_t seed) {
    struct collector *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    pthread_mutex_init(&c->lock, NULL);
    uint32_t arrival = sizeof(struct arrival_key), sighting = sizeof(struct sighting_key);
    if (table_open(&c->senders, SENDERS, offsetof(struct sender, next_sequence),
                   sizeof(struct sender), seed) &&
        table_open(&c->arrivals, WAITING, arrival, sizeof(struct arrival), seed) &&
        table_open(&c->stacks, WAITING, arrival, sizeof(struct waiting_stack), seed) &&
        table_open(&c->flows, COLLECTOR_FLOWS, sizeof(struct flow_key), sizeof(struct flow),
                   seed) &&
        table_open(&c->branches, COLLECTOR_SIGHTINGS, sighting, sizeof(struct sighting), seed) &&
        table_open(&c->samples, COLLECTOR_SIGHTINGS, sighting, sizeof(struct sighting), seed))
        return c;
    collector_free(c);
    return NULL;
}

void collector_free(struct collector *c) {
    struct table *tables[] = {&c->senders, &c->arrivals, &c->stacks,
                              &c->flows,   &c->branches, &c->samples};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        table_close(tables[i]);
    free(c->scopes.by_mac);
    pthread_mutex_destroy(&c->lock);
    free(c);
}
