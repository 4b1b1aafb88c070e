/* The Tofino Native Architecture: what happens to a packet between and after the P4 blocks.
 *
 *     port -> parser -> ingress -> deparser -> replication -> queue -> parser -> egress -> deparser
 *
 * Ingress and egress share nothing but the bytes that the first deparser writes. Inside the chip a
 * frame ends with its 4-byte frame check sequence (FCS), which every length counts. Here it is zero.
 */
#include <stdlib.h>

#include "bits.h"
#include "replication.h"

enum { MIN_FRAME = 60, FCS_BYTES = 4, INGRESS_METADATA_BYTES = 8, MAX_DEPTH = (1 << 19) - 1 };
enum { DROP_FORWARDING = 1, DROP_CPU_COPY = 2, DROP_MIRROR = 4 }; /* the bits of drop_ctl */

/* A frame whose bytes may be changed, and which has TNA_HEADROOM before it. */
typedef struct {
    u8 *data;
    u32 size, virtual_size;
    u64 tag;
} buffer;

static void receive(tsw_switch *sw, u16 port, const tsw_frame *frame, u64 arrived_ns);

INLINE tsw_frame frame_of(const buffer *b) {
    return (tsw_frame){b->data, b->size, b->virtual_size, b->tag};
}

INLINE u32 port_metadata_bytes(const tna_program *program) {
    return program->generation == 1 ? 8 : TNA_PORT_METADATA_BYTES;
}

/* Adds zeros to a frame's end. They are virtual if that end is. */
INLINE void extend(buffer *b, u32 bytes) {
    if (b->virtual_size) {
        b->virtual_size += bytes;
        return;
    }
    memset(b->data + b->size, 0, bytes);
    b->size += bytes;
}

INLINE void shorten_to(buffer *b, u32 length) {
    b->size = MIN(b->size, length);
    b->virtual_size = length - b->size;
}

INLINE bool exceeds(const tsw_frame *frame, u32 mtu) {
    return mtu && length_of(frame) + FCS_BYTES > mtu;
}

INLINE u8 parser_of(const tna_program *program, u16 port) {
    return program->generation == 1 ? port % 128 / 4 : port % 128 / 8;
}

INLINE void remove_fcs(buffer *b) {
    u32 length = b->size + b->virtual_size;
    shorten_to(b, length - MIN(length, (u32)FCS_BYTES));
}

/* Prepares the context to parse `frame`, which `metadata_bytes` of intrinsic metadata precede. */
INLINE void begin(tsw_context *c, u16 port, const buffer *frame, u32 metadata_bytes, u64 time_ns) {
    tsw_switch *sw = c->sw;
    tna_metadata *m = &c->tna;
    c->payload = frame_of(frame);
    c->payload.data -= metadata_bytes;
    c->payload.size += metadata_bytes;
    c->exit = false;
    c->abort = 0;
    m->global_tstamp = time_ns;
    m->digest_type = m->resubmit_type = TNA_INVALID;
    m->drop_ctl = m->mirror_session = 0;
    m->resubmits = false;
    m->length = frame->size + frame->virtual_size;
    m->pipe = tna_pipe_of(port);
    m->tables = sw->scopes + m->pipe * sw->active->table_count;
    c->arrays = sw->arrays + m->pipe * sw->active->array_count;
}

/* Completes the frame whose headers a deparser has written from `start` to `end`. */
INLINE buffer add_payload(const tsw_context *c, u8 *start, u8 *end) {
    memcpy(end, c->payload.data, c->payload.size);
    return (buffer){start, end - start + c->payload.size, c->payload.virtual_size, c->payload.tag};
}

/* Returns a body with room for `size` bytes and an FCS, or counts a drop and returns NULL. */
static tna_body *new_body(tsw_switch *sw, u32 size) {
    if (UNLIKELY(size > TSW_MAX_FRAME + FCS_BYTES)) return tsw_count(sw, TSW_DROP_TOO_LONG), NULL;
    tna_body *body = tsw_new_body(sw, sizeof *body + TNA_HEADROOM + size + FCS_BYTES);
    if (UNLIKELY(!body)) tsw_count(sw, TSW_DROP_NO_MEMORY);
    return body;
}

static void send_body(tsw_context *c, tna_body *body, const buffer *frame, u32 pkt_length,
                      const tna_destination *to) {
    body->shared.first = (tsw_packet){
        .tag = frame->tag,
        .enqueued_ns = c->sw->now_ns,
        .length = frame->size + frame->virtual_size,
        .arrival_port = c->arrival_port,
    };
    body->size = frame->size;
    body->virtual_size = frame->virtual_size;
    body->pkt_length = pkt_length;
    tna_replicate(c->sw, body, to);
}

/* Sends the mirror header and `original` to the session that the deparser has named. */
static void mirror(tsw_context *c, const buffer *original, bool in_ingress) {
    tsw_switch *sw = c->sw;
    const tna_metadata *m = &c->tna;
    const tna_mirror_session *session = &((tna_chip *)sw->chip)->sessions[m->mirror_session];
    bool is_enabled = in_ingress ? session->ingress : session->egress;
    tsw_trace(sw, TSW_TRACE_CLONE, m->mirror_session, is_enabled);
    if (!is_enabled || !tsw_may_loop(sw)) return;

    buffer copy = *original;
    copy.size += m->mirror_bytes;
    remove_fcs(&copy);
    u32 most = sw->active->tna.generation == 1 ? session->max_bytes : session->max_bytes / 4 * 4;
    if (session->max_bytes) shorten_to(&copy, MIN(copy.size + copy.virtual_size, most));
    tna_body *body = new_body(sw, copy.size);
    if (!body) return;
    u32 header_bytes = MIN(m->mirror_bytes, copy.size);
    copy.data = memcpy(body->bytes + TNA_HEADROOM, m->mirror_header, header_bytes);
    memcpy(copy.data + header_bytes, original->data, copy.size - header_bytes);
    extend(&copy, FCS_BYTES);
    send_body(c, body, &copy, copy.size + copy.virtual_size, &session->destination);
}

/* Sends a frame out of a port, and returns its length. A port in loopback receives it again. */
INLINE u32 transmit(tsw_switch *sw, u16 port, buffer frame) {
    const tna_port *settings = &((tna_chip *)sw->chip)->ports[port];
    remove_fcs(&frame);
    tsw_frame sent = frame_of(&frame);
    bool is_too_long = sent.size > TSW_MAX_FRAME || exceeds(&sent, settings->tx_mtu);
    if (UNLIKELY(settings->disabled || is_too_long)) {
        tsw_count(sw, settings->disabled ? TSW_DROP_PORT_DOWN : TSW_DROP_TOO_LONG);
        return 0;
    }
    if (!settings->loopback) {
        trace_frame(sw, TSW_TRACE_DEPARTURE, port, &sent);
        sw->hooks.transmit(sw->hooks.context, port, &sent);
    } else if (tsw_may_loop(sw)) {
        tsw_trace(sw, TSW_TRACE_RECIRCULATE, 0, 0);
        tna_snoop(sw, port, &sent);
        receive(sw, port, &sent, sw->now_ns);
    }
    return length_of(&sent);
}

/* Writes egress_intrinsic_metadata_t so that it ends at `end`, and returns its size. The fields
 * left at zero are the congestion states and the class of service. */
INLINE u32 write_egress_metadata(const tsw_switch *sw, const tsw_packet *packet, u32 depth,
                                 u32 pkt_length, u8 *end) {
    bool is_first = sw->active->tna.generation == 1, is_deflected = packet->flags & TNA_DEFLECTED;
    u32 size = is_first ? 27 : 28, time_mask = is_first ? (1 << 18) - 1 : UINT32_MAX;
    u8 *out = memset(end - size, 0, 27);
    store_big_endian(out, 2, is_deflected ? packet->replica_id % TSW_PORTS : packet->port);
    store_big_endian(out + 2, 3, MIN(packet->depth, (u32)MAX_DEPTH));
    store_big_endian(out + 6, 4, packet->enqueued_ns & time_mask);
    store_big_endian(out + 10, 3, MIN(depth, (u32)MAX_DEPTH));
    store_big_endian(out + 15, 4, (sw->now_ns - packet->enqueued_ns) & time_mask);
    store_big_endian(out + 19, 2, is_deflected ? 0 : packet->replica_id);
    out[21] = packet->flags & TNA_FIRST_OF_RID;
    out[22] = is_deflected ? packet->replica_id / TSW_PORTS : packet->priority;
    out[24] = is_deflected;
    store_big_endian(out + 25, 2, pkt_length);
    return size;
}

/* Runs egress on one copy, and returns the length that it sent. */
INLINE u32 run_egress(tsw_switch *sw, const tsw_packet *packet, u32 depth, const buffer *frame,
                      u32 pkt_length) {
    if (packet->flags & TNA_BYPASSES_EGRESS) return transmit(sw, packet->port, *frame);
    const tna_program *program = &sw->active->tna;
    tsw_context *c = sw->context;
    tna_metadata *m = &c->tna;
    tsw_trace(sw, TSW_TRACE_EGRESS, packet->port, depth);
    u32 metadata_bytes = program->egress_extracts_metadata
                             ? write_egress_metadata(sw, packet, depth, pkt_length, frame->data)
                             : 0;
    c->arrival_port = packet->arrival_port;
    begin(c, packet->port, frame, metadata_bytes, sw->now_ns);
    m->parser = parser_of(program, packet->port);
    m->mirror_type = TNA_INVALID;
    m->mirror_io_select = 1;
    program->egress.parse(c);
    program->egress.control(c);
    if (UNLIKELY(c->abort)) return tsw_count(sw, c->abort), 0;

    u8 *start = sw->recirculated + TNA_HEADROOM;
    buffer deparsed = add_payload(c, start, program->egress.deparse(c, start));
    if (UNLIKELY(m->mirror_session) && !(m->drop_ctl & DROP_MIRROR))
        mirror(c, m->mirror_io_select ? &deparsed : frame, false);
    if (m->drop_ctl & DROP_FORWARDING) return tsw_count(sw, TSW_DROP_EGRESS), 0;
    return transmit(sw, packet->port, deparsed);
}

static u32 egress(tsw_switch *sw, tsw_packet *packet, u32 depth) {
    tna_body *body = (tna_body *)packet->body;
    buffer frame = {body->bytes + TNA_HEADROOM, body->size, body->virtual_size, packet->tag};
    u32 length = run_egress(sw, packet, depth, &frame, body->pkt_length);
    discard(packet);
    return length;
}

/* Hands the traffic manager the packet whose headers the ingress deparser has written. */
INLINE void forward(tsw_context *c, u8 *headers, u8 *headers_end) {
    tsw_switch *sw = c->sw;
    tna_destination *to = &c->tna.tm;
    if (c->tna.drop_ctl & DROP_FORWARDING)
        to->ucast_egress_port = to->mcast_grp_a = to->mcast_grp_b = TNA_INVALID;
    if (c->tna.drop_ctl & DROP_CPU_COPY) to->copy_to_cpu = 0;
    u32 port = to->ucast_egress_port;
    bool has_one_copy = to->mcast_grp_a & to->mcast_grp_b & TNA_INVALID && !to->copy_to_cpu;
    if (has_one_copy && port & TNA_INVALID) return tsw_count(sw, TSW_DROP_INGRESS);

    u8 queue = tna_queue_of(sw, to->qid);
    if (has_one_copy && tna_port_exists(port) && !((tna_chip *)sw->chip)->ports[port].loopback &&
        sw->hooks.is_idle && sw->hooks.is_idle(sw->hooks.context, port, queue)) {
        tsw_packet unqueued = {
            .enqueued_ns = sw->now_ns,
            .port = port,
            .arrival_port = c->arrival_port,
            .priority = queue,
            .flags = to->bypass_egress ? TNA_BYPASSES_EGRESS : 0,
        };
        buffer frame = add_payload(c, headers, headers_end);
        if (UNLIKELY(frame.size > TSW_MAX_FRAME + FCS_BYTES)) return tsw_count(sw, TSW_DROP_TOO_LONG);
        run_egress(sw, &unqueued, 0, &frame, c->tna.length);
        return;
    }
    u32 header_bytes = headers_end - headers;
    tna_body *body = new_body(sw, header_bytes + c->payload.size);
    if (!body) return;
    u8 *start = memcpy(body->bytes + TNA_HEADROOM, headers, header_bytes);
    buffer frame = add_payload(c, start, start + header_bytes);
    send_body(c, body, &frame, c->tna.length, to);
}

/* Runs the ingress parser and control. Returns false if the packet has been dropped. */
INLINE bool run_ingress(tsw_context *c, const buffer *frame, bool is_resubmitted, u64 arrived_ns) {
    tsw_switch *sw = c->sw;
    const tna_program *program = &sw->active->tna;
    tna_metadata *m = &c->tna;
    u32 metadata_bytes = INGRESS_METADATA_BYTES + port_metadata_bytes(program);
    u64 intrinsic = (u64)is_resubmitted << 63 | (u64)c->arrival_port << 48;
    store_big_endian(frame->data - metadata_bytes, 8, intrinsic | (arrived_ns & low_mask(48)));
    begin(c, c->arrival_port, frame, metadata_bytes, is_resubmitted ? sw->now_ns : arrived_ns);
    m->tm = (tna_destination){.ucast_egress_port = TNA_INVALID, TNA_INVALID, TNA_INVALID};
    m->mirror_type = m->mirror_io_select = m->pktgen = m->pktgen_address = m->pktgen_length = 0;
    program->ingress.parse(c);
    if (UNLIKELY(m->parser_err & (program->ingress_reads_parser_err ? TNA_NO_MATCH : UINT16_MAX)))
        c->abort = TSW_DROP_PARSER_ERROR;
    else
        program->ingress.control(c);
    if (UNLIKELY(c->abort)) tsw_count(sw, c->abort);
    return !c->abort;
}

/* Takes a frame through the parser of the port `channel`, as if it came from `port`. */
static void enter(tsw_switch *sw, u16 channel, u16 port, const tsw_frame *arrived, u64 arrived_ns) {
    const tna_program *program = &sw->active->tna;
    const tna_port *settings = &((tna_chip *)sw->chip)->ports[channel];
    tsw_context *c = sw->context;
    c->tna.parser = parser_of(program, channel);

    /* A frame from a loopback port may be in this buffer already. */
    u8 *data = memmove(sw->recirculated + TNA_HEADROOM, arrived->data, arrived->size);
    buffer frame = {data, arrived->size, arrived->virtual_size, arrived->tag};
    if (UNLIKELY(length_of(arrived) < MIN_FRAME)) extend(&frame, MIN_FRAME - length_of(arrived));
    extend(&frame, FCS_BYTES);
    c->arrival_port = port;

    u8 *headers = sw->out + TNA_HEADROOM, *headers_end;
    const u8 *metadata = settings->metadata;
    for (bool is_resubmitted = false;; is_resubmitted = true) {
        if (program->generation == 1)
            memcpy(data - 8, metadata, 8);
        else
            memcpy(data - TNA_PORT_METADATA_BYTES, metadata, TNA_PORT_METADATA_BYTES);
        if (!run_ingress(c, &frame, is_resubmitted, arrived_ns)) return;
        headers_end = program->ingress.deparse(c, headers);
        if (!c->tna.resubmits) break;
        if (is_resubmitted) return tsw_count(sw, TSW_DROP_INGRESS); /* a packet has one chance */
        tsw_trace(sw, TSW_TRACE_RESUBMIT, 0, 0);
        metadata = c->tna.resubmit_header;
    }
    if (UNLIKELY(c->tna.mirror_session)) {
        buffer original = c->tna.mirror_io_select ? add_payload(c, headers, headers_end) : frame;
        mirror(c, &original, true);
    }
    forward(c, headers, headers_end);
}

static void receive(tsw_switch *sw, u16 port, const tsw_frame *arrived, u64 arrived_ns) {
    const tna_port *settings = &((tna_chip *)sw->chip)->ports[port];
    if (UNLIKELY(settings->disabled)) return tsw_count(sw, TSW_DROP_PORT_DOWN);
    if (UNLIKELY(exceeds(arrived, settings->rx_mtu))) return tsw_count(sw, TSW_DROP_TOO_LONG);
    enter(sw, port, port, arrived, arrived_ns);
}

void tna_receive_generated(tsw_switch *sw, u16 channel, u16 port, const tsw_frame *frame) {
    sw->loops = 0;
    trace_frame(sw, TSW_TRACE_ARRIVAL, port, frame);
    enter(sw, channel, port, frame, sw->now_ns);
}

static void port_went_down(tsw_switch *sw, u16 port) {
    tna_chip *chip = sw->chip;
    chip->ports[port].has_failed |= chip->fast_failover;
    tna_port_went_down(sw, port);
}

void tna_take_down(tsw_switch *sw, u16 port) {
    tsw_lock(sw);
    if (sw->active) port_went_down(sw, port);
    tsw_unlock(sw);
}

const tsw_architecture tsw_tna = {
    .ingress = receive,
    .egress = egress,
    .deflect = tna_deflect,
    .generate = tna_generate,
    .port_went_down = port_went_down,
    .pipes = TSW_MAX_PIPES,
    .chip_bytes = sizeof(tna_chip),
};
