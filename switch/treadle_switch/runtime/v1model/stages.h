/* The v1model architecture: what happens to a packet between and after the programmable blocks.
 *
 * The order of cloning, digests, resubmission, multicast and recirculation, and what each of them
 * keeps, are those of BMv2's simple_switch.
 *
 * A translated program includes this after its `struct phv`, its `parts`, and its blocks: parse,
 * ingress, egress, deparse, preserve, digest and clear_metadata. So every size is a constant here.
 */
#pragma once

#include "packing.h"

enum { NORMAL, INGRESS_CLONE, EGRESS_CLONE, COALESCED, RECIRCULATED, REPLICATED, RESUBMITTED };

enum { MAX_QUEUE_DEPTH = (1 << 19) - 1 };
#define WHOLE_FRAME UINT32_MAX

typedef struct {
    tsw_body shared;
    u32 packed_size, payload_size, virtual_size;
    tsw_carried carried;
    u8 bytes[]; /* the packed header vector, then the payload */
} packed_body;

INLINE u64 timestamp(const tsw_switch *sw, u64 time_ns) {
    return sw->options.nanoseconds ? time_ns : time_ns / 1000;
}

INLINE void clear_all_metadata(tsw_context *c) {
    c->carried.standard = (tsw_carried_metadata){0};
    c->stage = (tsw_stage_metadata){0};
    clear_metadata(c);
}

INLINE void clear_requests(tsw_context *c) {
    c->requests = (tsw_requests){0};
    c->exit = false;
    c->abort = 0;
}

/* Prepares a context to parse `frame`. */
INLINE void begin(tsw_context *c, const tsw_frame *frame, u16 arrival_port) {
    clear_all_metadata(c);
    clear_requests(c);
    c->payload = *frame;
    c->arrival_port = arrival_port;
    c->carried.length = c->carried.arrival_length = c->stage.packet_length = length_of(frame);
    c->carried.truncate = WHOLE_FRAME;
    c->carried.recirculate = 0;
}

/* Prepares a resubmission or recirculation, which preserves only the fields of one field list. */
static void begin_again(tsw_switch *sw, const tsw_frame *frame, u32 field_list, u32 type) {
    tsw_context *old = sw->context, *c = sw->spare;
    begin(c, frame, old->arrival_port);
    preserve(c, old, field_list);
    c->carried.standard.instance_type = type;
    c->stage.packet_length = length_of(frame);
    sw->context = c;
    sw->spare = old;
}

INLINE packed_body *pack(tsw_switch *sw, tsw_context *c) {
    survey found;
    survey_vector(c, &found);
    u32 packed_size = found.packed_size;
    packed_body *body =
        tsw_new_body(sw, sizeof *body + packed_size + MAX(c->payload.size, (u32)CHUNK));
    if (UNLIKELY(!body)) return NULL;
    body->shared.first = (tsw_packet){
        .tag = c->payload.tag,
        .enqueued_ns = sw->now_ns,
        .length = MIN(found.emitted + length_of(&c->payload), c->carried.truncate),
        .arrival_port = c->arrival_port,
        .priority = c->carried.standard.priority,
        .body = &body->shared,
    };
    body->packed_size = packed_size;
    body->payload_size = c->payload.size;
    body->virtual_size = c->payload.virtual_size;
    body->carried = c->carried;
    pack_vector(c, &found, body->bytes);
    if (c->payload.size) memcpy(body->bytes + packed_size, c->payload.data, c->payload.size);
    return body;
}

INLINE void unpack(tsw_context *c, const tsw_packet *packet) {
    const packed_body *body = (packed_body *)packet->body;
    c->carried = body->carried;
    c->carried.standard.egress_rid = packet->replica_id;
    c->arrival_port = packet->arrival_port;
    c->payload = (tsw_frame){body->bytes + body->packed_size, body->payload_size,
                             body->virtual_size, packet->tag};
    unpack_vector(c, body->bytes);
}

/* Enqueues one copy of the packet for each replica. */
static void enqueue(tsw_switch *sw, tsw_context *c, const tsw_replica *replicas, u32 count) {
    if (UNLIKELY(c->carried.standard.priority >= sw->options.queues)) {
        tsw_count(sw, TSW_DROP_NO_SUCH_QUEUE);
        return;
    }
    tsw_body *body = (tsw_body *)pack(sw, c);
    if (UNLIKELY(!body)) {
        tsw_count(sw, TSW_DROP_NO_MEMORY);
        return;
    }
    body->references = count; /* all at once, because a hook may discard a copy straight away */
    for (u32 i = 0; i < count; i++) {
        tsw_packet *packet = i + 1 == count ? &body->first : malloc(sizeof *packet);
        if (UNLIKELY(!packet)) {
            body->references--;
            tsw_count(sw, TSW_DROP_NO_MEMORY);
            continue;
        }
        if (packet != &body->first) *packet = body->first;
        packet->port = replicas[i].port;
        packet->replica_id = replicas[i].id;
        tsw_trace(sw, TSW_TRACE_ENQUEUE, packet->port, packet->priority);
        sw->hooks.enqueue(sw->hooks.context, packet);
    }
}

static void replicate(tsw_switch *sw, tsw_context *c, const tsw_replicas *list) {
    if (!list || !list->count) {
        tsw_count(sw, TSW_DROP_NO_REPLICAS);
        return;
    }
    c->carried.truncate = list->truncate ? list->truncate : WHOLE_FRAME;
    c->carried.recirculate = 0;
    enqueue(sw, c, list->replicas, list->count);
}

static const tsw_replicas *requested_session(tsw_switch *sw) {
    u32 session = sw->context->requests.clone_session % TSW_CLONE_SESSIONS;
    tsw_trace(sw, TSW_TRACE_CLONE, session, sw->clone_sessions[session] != NULL);
    return sw->clone_sessions[session];
}

/* Sends the headers in the spare context as a clone. */
static void send_clone(tsw_switch *sw, const tsw_replicas *session, u32 type) {
    clear_all_metadata(sw->spare);
    preserve(sw->spare, sw->context, sw->context->requests.clone_list);
    sw->spare->carried.standard.instance_type = type;
    replicate(sw, sw->spare, session);
}

static void clone_from_ingress(tsw_switch *sw, const tsw_frame *frame) {
    const tsw_replicas *session = requested_session(sw);
    if (!session) return;
    begin(sw->spare, frame, sw->context->arrival_port);
    sw->spare->carried.standard.ingress_port = sw->context->arrival_port;
    parse(sw->spare);
    send_clone(sw, session, INGRESS_CLONE);
}

static void clone_from_egress(tsw_switch *sw) {
    const tsw_replicas *session = requested_session(sw);
    if (!session || !tsw_may_loop(sw)) return;
    memcpy(sw->spare, sw->context, sizeof(struct phv));
    send_clone(sw, session, EGRESS_CLONE);
}

/* Runs ingress on the context. Returns true if the packet skips the queue because its port is idle.
 * It then stays in the context, and the caller must run egress on it. */
INLINE bool run_ingress(tsw_switch *sw, const tsw_frame *frame) {
    tsw_context *c;
    for (;;) {
        c = sw->context;
        parse(c);
        ingress(c);
        if (UNLIKELY(c->abort)) {
            tsw_count(sw, c->abort);
            return false;
        }
        if (UNLIKELY(c->requests.clone)) clone_from_ingress(sw, frame);
        if (UNLIKELY(c->requests.digest)) digest(c, c->requests.digest);
        if (!c->requests.resubmit) break;
        if (!tsw_may_loop(sw)) return false;
        tsw_trace(sw, TSW_TRACE_RESUBMIT, 0, 0);
        begin_again(sw, frame, c->requests.resubmit, RESUBMITTED);
    }

    tsw_carried_metadata *standard = &c->carried.standard;
    u16 port = c->stage.egress_spec;
    if (standard->mcast_grp) {
        standard->instance_type = REPLICATED;
        replicate(sw, c, sw->multicast_groups[standard->mcast_grp]);
        return false;
    }
    if (port == sw->options.drop_port || port >= TSW_PORTS) {
        tsw_count(sw, port < TSW_PORTS ? TSW_DROP_INGRESS : TSW_DROP_NO_SUCH_PORT);
        return false;
    }
    standard->instance_type = NORMAL;
    if (sw->hooks.is_idle && standard->priority < sw->options.queues &&
        sw->hooks.is_idle(sw->hooks.context, port, standard->priority))
        return true;
    enqueue(sw, c, &(tsw_replica){port, standard->egress_rid}, 1);
    return false;
}

INLINE tsw_frame write_frame(tsw_context *c, u8 *out) {
    u32 header_bytes = deparse(c, out) - out;
    if (c->payload.size) memcpy(out + header_bytes, c->payload.data, c->payload.size);
    return (tsw_frame){out, header_bytes + c->payload.size, c->payload.virtual_size,
                       c->payload.tag};
}

/* Runs egress on the context, and leaves the frame in `out`, or an empty one after a drop.
 * Returns true if that frame is to be recirculated. */
INLINE bool run_egress(tsw_switch *sw, const tsw_packet *queued, u32 depth, tsw_frame *out) {
    tsw_context *c = sw->context;
    u64 now = timestamp(sw, sw->now_ns), enqueued = timestamp(sw, queued->enqueued_ns);
    clear_requests(c);
    c->stage = (tsw_stage_metadata){
        .egress_global_timestamp = now,
        .enq_timestamp = enqueued,
        .deq_timedelta = now - enqueued,
        .enq_qdepth = MIN(queued->depth, (u32)MAX_QUEUE_DEPTH),
        .deq_qdepth = MIN(depth, (u32)MAX_QUEUE_DEPTH),
        .packet_length = c->carried.length,
        .egress_port = queued->port,
        .egress_spec = sw->options.drop_port + 1, /* any value that does not mean a drop */
        .qid = queued->priority,
    };
    tsw_trace(sw, TSW_TRACE_EGRESS, queued->port, depth);
    egress(c);

    *out = (tsw_frame){0};
    if (UNLIKELY(c->abort)) {
        tsw_count(sw, c->abort);
        return false;
    }
    if (UNLIKELY(c->requests.clone)) clone_from_egress(sw);
    if (c->stage.egress_spec == sw->options.drop_port) {
        tsw_count(sw, TSW_DROP_EGRESS);
        return false;
    }
    tsw_frame frame = write_frame(c, sw->out);
    if (UNLIKELY(frame.size > TSW_MAX_FRAME)) {
        tsw_count(sw, TSW_DROP_TOO_LONG);
        return false;
    }
    *out = frame;
    if (UNLIKELY(c->carried.recirculate)) return tsw_may_loop(sw);
    if (UNLIKELY(c->carried.truncate < length_of(out))) {
        out->size = MIN(out->size, c->carried.truncate);
        out->virtual_size = c->carried.truncate - out->size;
    }
    trace_frame(sw, TSW_TRACE_DEPARTURE, queued->port, out);
    sw->hooks.transmit(sw->hooks.context, queued->port, out);
    return false;
}

static void begin_recirculation(tsw_switch *sw, tsw_frame *frame) {
    tsw_trace(sw, TSW_TRACE_RECIRCULATE, 0, 0);
    frame->data = memcpy(sw->recirculated, frame->data, frame->size);
    begin_again(sw, frame, sw->context->carried.recirculate, RECIRCULATED);
}

/* Processes the packet in the context until it is sent, queued or dropped. */
static void run(tsw_switch *sw, tsw_frame frame) {
    while (run_ingress(sw, &frame)) {
        tsw_packet unqueued = {
            .enqueued_ns = sw->now_ns,
            .port = sw->context->stage.egress_spec,
            .priority = sw->context->carried.standard.priority,
        };
        if (!run_egress(sw, &unqueued, 0, &frame)) return;
        begin_recirculation(sw, &frame);
    }
}

static void on_arrival(tsw_switch *sw, u16 port, const tsw_frame *frame, u64 arrived_ns) {
    tsw_context *c = sw->context;
    begin(c, frame, port);
    c->carried.standard.ingress_port = port;
    c->carried.standard.ingress_global_timestamp = timestamp(sw, arrived_ns);
    run(sw, *frame);
}

static u32 on_dequeue(tsw_switch *sw, tsw_packet *packet, u32 depth) {
    unpack(sw->context, packet);
    tsw_frame frame;
    bool recirculate = run_egress(sw, packet, depth, &frame);
    discard(packet);
    if (UNLIKELY(recirculate)) {
        begin_recirculation(sw, &frame);
        run(sw, frame);
    }
    return length_of(&frame);
}

/* The spare context and the output buffer are both free while `enqueue` runs. */
static tsw_frame quote(tsw_switch *sw, const tsw_packet *packet) {
    unpack(sw->spare, packet);
    return write_frame(sw->spare, sw->out);
}

static const tsw_architecture tsw_v1model = {on_arrival, on_dequeue, .quote = quote, .pipes = 1};
