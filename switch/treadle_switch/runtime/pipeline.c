/* The calls that hand a packet to the loaded program's architecture. */
#include "bits.h"

enum { MAX_LOOPS = 10000 }; /* resubmissions, recirculations and egress clones of one arrival */

bool tsw_may_loop(tsw_switch *sw) {
    if (sw->loops++ < MAX_LOOPS) return true;
    tsw_count(sw, TSW_DROP_ENDLESS_LOOP);
    return false;
}

void tsw_discard(tsw_packet *packet) {
    packet->body->home = NULL; /* its switch may be gone */
    discard(packet);
}

bool tsw_deflect(tsw_switch *sw, tsw_packet *packet) {
    const tsw_architecture *architecture = sw->active->architecture;
    return architecture->deflect && architecture->deflect(sw, packet);
}

INLINE void arrive(tsw_switch *sw, u16 port, const tsw_frame *frame, u64 arrived_ns, u64 now_ns) {
    if (UNLIKELY(!sw->active || frame->size > TSW_MAX_FRAME)) {
        tsw_count(sw, sw->active ? TSW_DROP_TOO_LONG : TSW_DROP_NO_PIPELINE);
        return;
    }
    /* P4 compares the times of successive packets, so none may be earlier than the last one's. */
    arrived_ns = MIN(MAX(arrived_ns, sw->now_ns), now_ns);
    sw->now_ns = now_ns;
    sw->loops = 0;
    trace_frame(sw, TSW_TRACE_ARRIVAL, port, frame);
    sw->active->architecture->ingress(sw, port, frame, arrived_ns);
}

void tsw_ingress_late(tsw_switch *sw, u16 port, const tsw_frame *frame, u64 arrived_ns,
                      u64 now_ns) {
    arrive(sw, port, frame, arrived_ns, now_ns);
}

void tsw_ingress(tsw_switch *sw, u16 port, const tsw_frame *frame, u64 now_ns) {
    arrive(sw, port, frame, now_ns, now_ns);
}

u32 tsw_egress(tsw_switch *sw, tsw_packet *packet, u32 depth, u64 now_ns) {
    if (now_ns != sw->now_ns) sw->loops = 0; /* only a loop in which no time passes is endless */
    sw->now_ns = now_ns;
    return sw->active->architecture->egress(sw, packet, depth);
}

u64 tsw_generator_due_ns(const tsw_switch *sw) {
    return sw->active ? sw->generator_due_ns : UINT64_MAX;
}

void tsw_generate(tsw_switch *sw, u64 now_ns) {
    if (tsw_generator_due_ns(sw) > now_ns) return;
    sw->now_ns = MAX(sw->now_ns, now_ns);
    sw->active->architecture->generate(sw);
}

u32 tsw_event_frame(tsw_switch *sw, const tsw_event *event, u8 out[TSW_MAX_EVENT_FRAME]) {
    enum { EVENT_ETHER_TYPE = 0x88b6, EVENT_HEADER_BYTES = 22, MIN_FRAME = 60 };
    memset(out, 0, TSW_MAX_EVENT_FRAME);
    store_big_endian(out + 12, 2, EVENT_ETHER_TYPE);
    out[14] = event->kind;
    out[15] = event->queue;
    store_big_endian(out + 16, 2, event->port);
    store_big_endian(out + 18, 4, event->sequence);
    if (!event->dropped) return MIN_FRAME;

    tsw_frame dropped = sw->active->architecture->quote(sw, event->dropped);
    u32 size = MIN(dropped.size, (u32)(TSW_MAX_EVENT_FRAME - EVENT_HEADER_BYTES));
    memcpy(out + EVENT_HEADER_BYTES, dropped.data, size);
    return MAX(EVENT_HEADER_BYTES + size, (u32)MIN_FRAME);
}
