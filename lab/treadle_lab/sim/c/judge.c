/*
 * Tells true congestion marks from false ones, by arrivals and pauses alone.
 *
 * Beside its real queues, each port keeps the backlog that the same arrivals would have left had it
 * never been paused. The port becomes a congestion root when that backlog exceeds `root_bytes`, and
 * stops being one `root_grace_ns` after the backlog has drained. So a port whose queue is long only
 * because of pauses is not a root.
 *
 * A mark is true if it is made at a root, or if its flow has sent a packet into a root and that
 * port is still a root. A congestion notification packet (CNP) that a switch makes itself counts as
 * a mark on the flow that it slows. Nothing here reads a switch's tables or registers.
 */
#include <stdlib.h>
#include <string.h>

#include "model.h"

struct flow *flow_numbered(struct sim *sim, uint32_t number) {
    if (number >= sim->flow_capacity) {
        uint32_t capacity = (uint32_t)MIN(2 * (uint64_t)number, UINT32_MAX);
        struct flow *larger =
            number < capacity ? realloc(sim->flows, capacity * sizeof *larger) : NULL;
        if (!larger) {
            run_out_of_memory(sim);
            return NULL;
        }
        memset(larger + sim->flow_capacity, 0, (capacity - sim->flow_capacity) * sizeof *larger);
        sim->flows = larger;
        sim->flow_capacity = capacity;
    }
    return &sim->flows[number];
}

/* A verdict depends on other switches' ports, so a thread's findings wait their turn. */
static void submit(struct sim *sim, enum letter_kind kind, struct port *port, union tag tag,
                   uint64_t time_ns) {
    struct letter letter = {.port = port, .tag_bits = tag.bits, .time_ns = time_ns, .kind = kind};
    if (is_in_shared_turn(sim))
        post(sim, &sim->box->to_hosts, letter);
    else
        judge_letter(sim, &letter);
}

void judge_arrival(struct sim *sim, struct port *port, union tag tag, uint32_t length) {
    uint64_t now_ps = now_ns(sim) * PS_PER_NS;
    uint64_t ahead_until_ps = MAX(port->unpaused_until_ps, now_ps);
    port->unpaused_until_ps = ahead_until_ps + line_time_ps(port, length);
    if (ahead_until_ps == now_ps)
        return;
    uint64_t allowed_ps = (uint64_t)(int64_t)(sim->config.root_bytes * port->ps_per_byte);
    if (ahead_until_ps - now_ps <= allowed_ps)
        return;
    uint64_t until_ns = port->unpaused_until_ps / PS_PER_NS + sim->config.root_grace_ns;
    submit(sim, LETTER_ROOT, port, tag, until_ns);
}

static void note_root(struct sim *sim, struct port *port, union tag tag, uint64_t until_ns) {
    port->root_until_ns = until_ns;
    struct flow *flow = flow_of(tag) ? flow_numbered(sim, tag.flow) : NULL;
    if (flow)
        flow->roots[tag.hops % JUDGED_HOPS] = port->index + 1;
}

static bool is_root(const struct port *port, uint64_t time_ns) {
    return time_ns < port->root_until_ns;
}

static void count_mark(struct sim *sim, struct port *port, uint32_t number, bool feeds_a_root,
                       uint64_t time_ns) {
    struct flow *flow = number ? flow_numbered(sim, number) : NULL;
    for (int hop = 0; flow && hop < JUDGED_HOPS && !feeds_a_root; hop++)
        feeds_a_root = flow->roots[hop] && is_root(port_at(sim, flow->roots[hop] - 1), time_ns);
    port->counters.marks++;
    port->counters.false_marks += !feeds_a_root;
    if (flow) {
        flow->counts.marks++;
        flow->counts.false_marks += !feeds_a_root;
    }
}

void judge_letter(struct sim *sim, const struct letter *letter) {
    union tag tag = {.bits = letter->tag_bits};
    struct port *port = letter->port;
    uint64_t time_ns = letter->time_ns;
    if (letter->kind == LETTER_ROOT)
        note_root(sim, port, tag, time_ns);
    else
        count_mark(sim, port, tag.flow, letter->kind == LETTER_MARK && is_root(port, time_ns),
                   time_ns);
}

void judge_mark(struct sim *sim, struct port *port, union tag tag) {
    submit(sim, LETTER_MARK, port, tag, now_ns(sim));
}

void judge_clone(struct sim *sim, struct port *port, union tag tag, const tsw_frame *frame) {
    enum { UDP_PORT_AT = 36, ROCE_PORT = 4791, OPCODE_AT = 42, OPCODE_CNP = 0x81 };
    const uint8_t *data = frame->data;
    if (frame->size > OPCODE_AT && ether_type_of(data, frame->size) == ETHER_TYPE_IPV4 &&
        (data[UDP_PORT_AT] << 8 | data[UDP_PORT_AT + 1]) == ROCE_PORT &&
        data[OPCODE_AT] == OPCODE_CNP)
        submit(sim, LETTER_CLONE_MARK, port, tag, now_ns(sim));
}

void sim_read_marks(struct sim *sim, uint32_t first, uint32_t count, struct sim_flow_marks *out) {
    sim_catch_up(sim);
    for (uint32_t i = 0; i < count; i++)
        out[i] = first + i < sim->flow_capacity ? sim->flows[first + i].counts
                                            : (struct sim_flow_marks){0};
}
