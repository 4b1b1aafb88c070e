/* Building a network, the event loop, and reading the results. */
#include <stdlib.h>

#include "model.h"

struct sim *sim_new(const struct sim_config *config) {
    enum { COST_AT_WEIGHT_1 = 1 << 16 };
    struct sim *sim = calloc(1, sizeof *sim);
    if (!sim)
        return NULL;
    sim->config = *config;
    for (int queue = 0; queue < SIM_QUEUES; queue++)
        sim->cost_per_byte[queue] = COST_AT_WEIGHT_1 / config->weights[queue];
    return sim;
}

void sim_free(struct sim *sim) {
    for (int port = 0; port < sim->ports.count; port++)
        port_at(sim, port)->has_carrier = false; /* so that flushing resumes nobody */
    for (int node = 0; node < sim->nodes.count; node++)
        sim_flush(sim, node);
    free_memory(sim);
}

int sim_add_host(struct sim *sim) {
    struct node *node = allocate(sim, sizeof *node);
    if (!node)
        return -1;
    node->sim = sim;
    return node->index = list_add(sim, &sim->nodes, node);
}

int sim_add_switch(struct sim *sim, void *pipeline, uint64_t shared_bytes) {
    int index = sim_add_host(sim);
    if (index < 0)
        return -1;
    struct node *node = sim->nodes.items[index];
    node->pipeline = pipeline;
    node->free_bytes = shared_bytes;
    node->cpu = (struct port){.node = node, .number = sim->config.cpu_port};
    node->events = (struct port){.node = node, .number = sim->config.event_port};
    node->uncabled.wake.kind = EVENT_UNCABLED;
    node->tick.kind = EVENT_TICK;
    if (sim->config.tick_ns)
        schedule(sim, &node->tick, now_ns(sim) + sim->config.tick_ns);
    switch_start(node);
    return index;
}

int sim_add_port(struct sim *sim, int node, uint16_t number, uint64_t rate_bps, uint64_t delay_ns,
                 uint32_t headroom_bytes) {
    struct port *port = allocate(sim, sizeof *port);
    if (!port)
        return -1;
    port->node = sim->nodes.items[node];
    port->node->ports[number] = port;
    port->number = number;
    port->ps_per_byte = 8e12 / (double)rate_bps;
    port->delay_ns = delay_ns;
    port->headroom_bytes = headroom_bytes;
    port->wake.kind = EVENT_PORT_FREE;
    return port->index = list_add(sim, &sim->ports, port);
}

static void on_arrival(struct sim *sim, struct flight *flight) {
    struct port *port = flight->to;
    if (flight->generation != port->generation)
        port->peer->counters.lost += ether_type_of(flight->data, flight->stored) != ETHER_TYPE_EVENT;
    else if (port->node->pipeline)
        switch_receive(sim, port,
                       &(tsw_frame){flight->data, flight->stored, flight->length - flight->stored,
                                    flight->tag.bits});
    else
        host_receive(sim, port, flight);
    give_block(sim, &flight->event, sizeof *flight + flight->stored);
}

static void on_port_free(struct sim *sim, struct port *port) {
    port->waking = false;
    if (port->node->pipeline)
        switch_send_next(sim, port);
    else
        host_send_next(sim, port);
}

static void on_pfc(struct sim *sim, struct pfc_flight *flight) {
    if (flight->generation == flight->to->generation)
        pfc_obey(sim, flight->to, flight->queue, flight->pause);
    give_block(sim, &flight->event, sizeof *flight);
}

static void on_tick(struct sim *sim, struct node *node) {
    switch_raise(node, (tsw_event){.kind = TSW_EVENT_TICK});
    schedule(sim, &node->tick, now_ns(sim) + sim->config.tick_ns);
}

static void dispatch(struct sim *sim, struct event *event) {
    switch ((enum event_kind)event->kind) {
    case EVENT_ARRIVAL:
        on_arrival(sim, (struct flight *)event);
        break;
    case EVENT_PORT_FREE:
        on_port_free(sim, CONTAINER(event, struct port, wake));
        break;
    case EVENT_PFC:
        on_pfc(sim, (struct pfc_flight *)event);
        break;
    case EVENT_TIMER:
        host_on_timer(sim, event);
        break;
    case EVENT_TICK:
        on_tick(sim, CONTAINER(event, struct node, tick));
        break;
    case EVENT_UNCABLED:
        switch_serve_uncabled(sim, CONTAINER(event, struct node, uncabled.wake));
        break;
    }
}

bool sim_run(struct sim *sim, uint64_t until_ns) {
    enum { EVENTS_PER_CALL = 1 << 18 };
    sim->interrupted = sim->out_of_memory || sim->first_with_news;
    until_ns = MAX(until_ns, now_ns(sim));
    for (int left = EVENTS_PER_CALL; left && !sim->interrupted; left--) {
        struct event *event = calendar_take(&sim->calendar, until_ns);
        if (!event)
            return true;
        __builtin_prefetch(event->next);
        dispatch(sim, event);
    }
    return false;
}

void sim_interrupt(struct sim *sim) { sim->interrupted = true; }

uint64_t sim_now_ns(const struct sim *sim) { return now_ns(sim); }

bool sim_out_of_memory(const struct sim *sim) { return sim->out_of_memory; }

uint64_t sim_traversals(const struct sim *sim) { return sim->traversals; }

void sim_trace_flow(struct sim *sim, uint32_t flow) { sim->traced_flow = flow; }

void sim_packet_out(struct sim *sim, int index, const uint8_t *data, uint32_t size) {
    struct node *node = sim->nodes.items[index];
    tsw_frame frame = {.data = data, .size = size, .tag = (union tag){.priority = LOSSY}.bits};
    fly(sim, &node->cpu, &frame, now_ns(sim));
}

void sim_read_counters(const struct sim *sim, int first, int count, struct sim_counters *out) {
    for (int i = 0; i < count; i++) {
        const struct port *port = port_at(sim, first + i);
        out[i] = port->counters;
        if (port->paused)
            out[i].paused_ns += now_ns(sim) - port->any_paused_since_ns;
    }
}

void sim_reset_peaks(struct sim *sim) {
    for (int i = 0; i < sim->ports.count; i++)
        port_at(sim, i)->counters.peak_bytes = port_at(sim, i)->counters.queued_bytes;
}
