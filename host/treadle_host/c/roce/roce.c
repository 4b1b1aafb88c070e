/* The RoCE NIC as an engine: it dispatches arriving frames, and sends replies ahead of data. */
#include "context_hooks.h"
#include "parts.h"

enum { LAST_ACK_COPIES = 3 };

PACKET_PATH static void on_frame(struct engine *engine, const struct engine_frame *frame,
                                 uint64_t now_ns) {
    struct roce *nic = (struct roce *)engine;
    struct roce_packet packet;
    enum frame_reading reading = roce_read(frame, &nic->config, &packet);
    if (reading != FRAME_GOOD) {
        nic->totals.bad_frames += reading == FRAME_BAD;
        return;
    }
    switch (packet.opcode) {
    case SEND_FIRST:
    case SEND_MIDDLE:
    case SEND_LAST:
    case SEND_ONLY:
        receiver_on_data(nic, &packet, now_ns);
        break;
    case ACKNOWLEDGE:
        sender_on_ack(nic, &packet, now_ns);
        break;
    case CONGESTION_NOTIFICATION:
        sender_on_cnp(nic, &packet, now_ns);
        break;
    }
}

static bool next_control_frame(struct engine *engine, struct engine_frame *frame, uint64_t now_ns) {
    (void)now_ns;
    struct roce *nic = (struct roce *)engine;
    const struct reply *reply = fifo_pop(&nic->replies, sizeof *reply);
    if (reply) {
        engine->has_news |= nic->is_leaving && fifo_empty(&nic->replies);
        frame->length = reply->length;
        frame->stored = reply->length - ICRC_BYTES;
        memcpy(frame->data, reply->data, frame->stored);
    }
    return reply;
}

PACKET_PATH static bool next_frame(struct engine *engine, struct engine_frame *frame,
                                   uint64_t now_ns) {
    struct roce *nic = (struct roce *)engine;
    if (!next_control_frame(engine, frame, now_ns) && !senders_next_frame(nic, frame, now_ns))
        return false;
    if (nic->config.live) {
        roce_fill_frame(frame->data, frame->stored, frame->length);
        frame->stored = frame->length;
    }
    return true;
}

static void on_timer(struct engine *engine, uint64_t now_ns) {
    senders_on_timer((struct roce *)engine, now_ns);
}

static uint64_t deadline_ns(const struct engine *engine) {
    return senders_deadline_ns((const struct roce *)engine);
}

struct roce *roce_new(const struct roce_config *config) {
    static const struct roce_algorithm no_control;
    struct roce *nic = calloc(1, sizeof *nic);
    if (!nic)
        return NULL;
    nic->engine = (struct engine){.ether_type = 0x0800,
                                  .on_frame = on_frame,
                                  .on_timer = on_timer,
                                  .next_frame = next_frame,
                                  .deadline_ns = deadline_ns,
                                  .next_control_frame = next_control_frame};
    nic->config = *config;
    if (!config->algorithm)
        nic->config.algorithm = &no_control;
    nic->line =
        line_new(config->payload_bytes + ROCE_DATA_OVERHEAD, config->rate_bps, config->live);
    TAILQ_INIT(&nic->ready);
    TAILQ_INIT(&nic->awaiting);
    return nic;
}

void roce_free(struct roce *nic) {
    while (nic->senders)
        sender_close(nic, nic->senders);
    while (nic->receivers)
        receiver_close(nic, nic->receivers);
    for (struct nic_completion unread; roce_poll(nic, &unread);)
        free(unread.data);
    free(nic->paced.alarms);
    free(nic->replies.ring.items);
    free(nic->completions.ring.items);
    free(nic);
}

bool roce_poll(struct roce *nic, struct nic_completion *completion) {
    return completions_take(&nic->completions, completion);
}

void roce_free_data(uint8_t *data) { free(data); }

bool roce_leave(struct roce *nic) {
    for (int copy = 0; copy < LAST_ACK_COPIES && !nic->is_leaving; copy++)
        receivers_repeat_acks(nic);
    nic->is_leaving = true;
    return fifo_empty(&nic->replies);
}

const struct nic_counters *roce_totals(const struct roce *nic) { return &nic->totals; }

static bool summarise(const struct engine *engine, const struct engine_frame *frame,
                      struct frame_summary *summary) {
    struct roce_packet packet;
    if (roce_read(frame, &((const struct roce *)engine)->config, &packet) != FRAME_GOOD)
        return false;
    bool is_data = packet.opcode <= SEND_ONLY;
    *summary = (struct frame_summary){.key = queue_pair_key(packet.peer_ip, packet.queue_pair),
                                      .is_feedback = !is_data,
                                      .payload_bytes = is_data ? packet.body_bytes : 0};
    return true;
}

static bool next_data_frame(struct engine *engine, struct engine_frame *frame, uint64_t now_ns) {
    return senders_next_frame((struct roce *)engine, frame, now_ns);
}

const struct context_hooks *roce_context_hooks(void) {
    static const struct context_hooks hooks = {summarise, senders_list_turns, next_data_frame};
    return &hooks;
}
