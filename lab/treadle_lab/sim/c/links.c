/* Links: serialisation, delay, faults, taps and the carrier. */
#include <string.h>

#include "model.h"

/* SplitMix64. Each direction has a stream of its own, so one link's faults never move another's. */
static uint64_t next_random(struct port *port) {
    uint64_t z = port->random_state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

static bool happens(struct port *port, double chance) {
    return chance > 0 && (double)(next_random(port) >> 11) * 0x1p-53 < chance;
}

struct flight *new_flight(struct sim *sim, struct port *from, const tsw_frame *frame) {
    struct flight *flight = take_block(sim, sizeof *flight + frame->size);
    if (!flight)
        return NULL;
    flight->event.kind = EVENT_ARRIVAL;
    flight->to = from->peer;
    flight->tag.bits = frame->tag;
    flight->stored = (uint16_t)frame->size;
    flight->generation = from->generation;
    flight->length = frame->size + frame->virtual_size;
    memcpy(flight->data, frame->data, frame->size);
    return flight;
}

void schedule_arrival(struct sim *sim, struct port *from, const tsw_frame *frame,
                      uint64_t arrival_ns) {
    struct flight *flight = new_flight(sim, from, frame);
    if (flight)
        schedule(sim, from->peer_node, &flight->event, arrival_ns);
}

/* Takes the line for one frame. Returns when its first bit leaves. */
static uint64_t occupy(struct sim *sim, struct port *port, uint32_t length) {
    uint64_t start_ps = MAX(now_ns(sim) * PS_PER_NS, port->busy_until_ps);
    port->busy_until_ps = start_ps + line_time_ps(port, length);
    return start_ps / PS_PER_NS;
}

static uint64_t arrival_of_last_frame(const struct port *port) {
    return (port->busy_until_ps + PS_PER_NS - 1) / PS_PER_NS + port->delay_ns;
}

/* Gilbert's model: bursts of geometric length, which together lose the share `loss`. */
static bool is_lost(struct port *port) {
    double loss = port->faults.loss, burst = port->faults.burst;
    if (burst <= 1 || loss >= 1)
        return happens(port, loss);
    return port->is_in_burst =
               happens(port, port->is_in_burst ? 1 - 1 / burst : loss / (1 - loss) / burst);
}

/* Returns false if the frame is lost. */
RARE static bool send_with_faults(struct sim *sim, struct port *port, const tsw_frame *frame,
                                  uint64_t start_ns) {
    const struct sim_faults *faults = &port->faults;
    if (!port->has_carrier)
        return false;
    if (port->tapped && !sim->config.observer.on_tap(port->index, frame->data, frame->size,
                                                     frame->size + frame->virtual_size, start_ns))
        return false;
    if (faults->silent || is_lost(port))
        return false;
    for (int copies = 1 + happens(port, faults->duplication); copies; copies--) {
        uint64_t held_ns = 0;
        if (happens(port, faults->reordering))
            held_ns = next_random(port) % (faults->reorder_ns + 1);
        schedule_arrival(sim, port, frame, arrival_of_last_frame(port) + held_ns);
    }
    return true;
}

void link_send(struct sim *sim, struct port *port, const tsw_frame *frame) {
    uint32_t length = frame->size + frame->virtual_size;
    uint64_t start_ns = occupy(sim, port, length);
    if (is_probe(frame)) {
        port->counters.probes++;
    } else {
        port->counters.packets++;
        port->counters.bytes += length;
    }
    if (port->is_plain)
        schedule_arrival(sim, port, frame, arrival_of_last_frame(port));
    else if (!send_with_faults(sim, port, frame, start_ns) && !is_probe(frame))
        count_loss(port);
}

static void show_pfc_to_tap(struct sim *sim, struct port *port, uint8_t queue, bool pause,
                            uint64_t start_ns) {
    enum { SOURCE = 6, TYPE = 12, ENABLED = 17, QUANTA = 18 };
    uint8_t frame[SIM_MIN_FRAME] = {
        0x01, 0x80, 0xC2, 0x00, 0x00, 0x01, [SOURCE] = 0x02, [TYPE] = 0x88, 0x08, 0x01, 0x01};
    uint8_t priority = sim->config.pause_priorities[queue];
    frame[ENABLED] = (uint8_t)(1 << priority);
    memset(frame + QUANTA + 2 * priority, pause ? 0xFF : 0, 2);
    sim->config.observer.on_tap(port->index, frame, sizeof frame, sizeof frame, start_ns);
}

/*
 * A PFC frame is sent right after the frame that is on the wire, ahead of every queue. A real
 * switch repeats it until the state changes. The model sends it once, holds the state, and never
 * loses it to a fault.
 */
void link_send_pfc(struct sim *sim, struct port *port, uint8_t queue, bool pause) {
    struct pfc_flight *flight = take_block(sim, sizeof *flight);
    if (!flight)
        return;
    uint64_t start_ns = occupy(sim, port, SIM_MIN_FRAME);
    judge_arrival(sim, port, (union tag){0}, SIM_MIN_FRAME);
    if (port->tapped)
        show_pfc_to_tap(sim, port, queue, pause, start_ns);
    *flight = (struct pfc_flight){{.kind = EVENT_PFC}, port->peer, port->generation, queue, pause};
    schedule(sim, port->peer_node, &flight->event, arrival_of_last_frame(port));
}

static void note_whether_plain(struct port *port) {
    const struct sim_faults *faults = &port->faults;
    port->is_plain = port->has_carrier && !port->tapped && !faults->silent &&
                     faults->loss + faults->duplication + faults->reordering == 0;
}

void sim_connect(struct sim *sim, int port, int other_port) {
    struct port *ends[] = {port_at(sim, port), port_at(sim, other_port)};
    for (int i = 0; i < 2; i++) {
        struct port *end = ends[i];
        end->peer = ends[!i];
        end->peer_node = end->peer->node;
        end->has_carrier = end->is_plain = true;
        end->random_state = sim->config.seed;
        end->random_state = next_random(end) + (uint64_t)end->index;
        end->random_state = next_random(end);
    }
}

void sim_set_faults(struct sim *sim, int port, const struct sim_faults *faults) {
    sim_catch_up(sim);
    port_at(sim, port)->faults = *faults;
    note_whether_plain(port_at(sim, port));
}

void sim_set_tap(struct sim *sim, int port, bool on) {
    sim_catch_up(sim);
    sim->tapped_ports += on - port_at(sim, port)->tapped;
    if (port_at(sim, port)->node->pipeline)
        sim->tapped_switch_ports += on - port_at(sim, port)->tapped;
    port_at(sim, port)->tapped = on;
    note_whether_plain(port_at(sim, port));
}

static void set_carrier(struct sim *sim, struct port *port, bool up) {
    if (port->has_carrier == up)
        return;
    port->has_carrier = up;
    note_whether_plain(port);
    port->generation++;
    port->pausing = 0;
    for (uint8_t queue = 0; queue < SIM_QUEUES; queue++)
        pfc_obey(sim, port, queue, false);
    if (port->node->pipeline) {
        tsw_set_port_state(port->node->pipeline, port->number, up);
        switch_wake_generator(port->node);
        switch_raise(port->node, (tsw_event){.kind = up ? TSW_EVENT_PORT_UP : TSW_EVENT_PORT_DOWN,
                                             .port = port->number});
    }
}

void sim_set_carrier(struct sim *sim, int port, bool up) {
    sim_catch_up(sim);
    set_carrier(sim, port_at(sim, port), up);
    set_carrier(sim, port_at(sim, port)->peer, up);
}
