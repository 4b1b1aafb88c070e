#include "wire.h"

#include <string.h>

enum {
    DSCP_SPRAYED = 35,
    DSCP_SPRAYED_CONTROL = 39,
    DSCP_TRIMMED = 43,
    DSCP_TRIMMED_AT_LAST_HOP = 47,
    SHORTEST_FRAME_BYTES = 60,
    HEADER_AT = UDP_AT + UDP_BYTES,
    COMMON_BYTES = 12, /* the fields that every kind has */
};

uint32_t wire_write(uint8_t *data, const struct spray_config *config, const struct packet *packet) {
    uint8_t *header = data + HEADER_AT, *rest = header + COMMON_BYTES;
    store32(header, (uint32_t)(packet->kind << 4 | packet->flags) << 24 | packet->queue_pair);
    store32(header + 4, packet->number);
    store32(header + 8, packet->total);
    memset(rest, 0, SHORTEST_FRAME_BYTES - HEADER_AT - COMMON_BYTES);

    uint32_t length = SHORTEST_FRAME_BYTES;
    if (packet->kind == DATA) {
        store48(rest, packet->offset);
        length = DATA_HEADER_BYTES + packet->payload_bytes;
    } else if (packet->kind == NACK) {
        store16(rest, packet->serial);
    } else if (packet->kind == ACK) {
        store32(rest, (uint32_t)packet->serial << 16 | packet->first_word);
        store32(rest + 4, packet->held_ns);
        length = ACK_HEADER_BYTES + packet->word_count * WORD_BITS / 8;
    }

    bool queues_as_data = packet->kind == DATA || packet->kind == PROBE;
    datagram_write(data,
                   &(struct datagram){.mac = config->mac,
                                      .gateway_mac = config->gateway_mac,
                                      .ip = config->ip,
                                      .peer_ip = packet->peer_ip,
                                      .source_port = packet->source_port,
                                      .destination_port = SPRAY_UDP_PORT,
                                      .identification = queues_as_data ? packet->serial : 0,
                                      .dscp = queues_as_data ? DSCP_SPRAYED : DSCP_SPRAYED_CONTROL,
                                      .ecn = packet->kind == DATA ? ECN_CAPABLE : 0,
                                      .frame_bytes = length});
    return length;
}

static enum trimming trimming_of(uint8_t dscp) {
    return dscp == DSCP_TRIMMED               ? TRIMMED_IN_FABRIC
           : dscp == DSCP_TRIMMED_AT_LAST_HOP ? TRIMMED_AT_LAST_HOP
                                              : NOT_TRIMMED;
}

enum frame_reading wire_read(const struct engine_frame *frame, const struct spray_config *config,
                             struct packet *packet) {
    const uint8_t *ip = frame->data + IP_AT;
    uint32_t udp_at = datagram_find_udp(frame, SPRAY_UDP_PORT);
    if (!udp_at || load32(ip + 16) != config->ip)
        return FRAME_FOREIGN;

    /* Sizes from here on are those of the frame as it was sent, with no INT. */
    const uint8_t *udp = frame->data + udp_at, *header = udp + UDP_BYTES;
    uint32_t int_bytes = udp_at - UDP_AT, stored = frame->stored - int_bytes;
    uint32_t length = UDP_AT + load16(udp + 4);
    if (stored < SHORTEST_FRAME_BYTES || length < SHORTEST_FRAME_BYTES ||
        length > frame->length - int_bytes)
        return FRAME_BAD;

    const uint8_t *rest = header + COMMON_BYTES;
    *packet = (struct packet){
        .kind = header[0] >> 4,
        .flags = header[0] & 0xF,
        .peer_ip = load32(ip + 12),
        .queue_pair = load32(header) & 0xFFFFFF,
        .source_port = (uint16_t)load16(udp),
        .serial = (uint16_t)load16(header[0] >> 4 < ACK ? ip + 4 : rest),
        .number = load32(header + 4),
        .total = load32(header + 8),
        .marked = (ip[1] & 3) == ECN_CONGESTED,
        .trimming = trimming_of(ip[1] >> 2),
    };
    if (packet->kind == DATA) {
        packet->offset = load48(rest);
        packet->payload_bytes = length - DATA_HEADER_BYTES;
    } else if (packet->kind == ACK) {
        if (length < ACK_HEADER_BYTES || length > MAX_CONTROL_BYTES || length > stored)
            return FRAME_BAD;
        packet->first_word = (uint16_t)load16(rest + 2);
        packet->held_ns = load32(rest + 4);
        packet->words = rest + 8;
        packet->word_count = (uint16_t)((length - ACK_HEADER_BYTES) * 8 / WORD_BITS);
    }
    return packet->kind >= DATA && packet->kind <= CREDIT ? FRAME_GOOD : FRAME_BAD;
}
