#include "wire.h"

#include <isa-l/crc.h>
#include <string.h>

enum { DSCP_DATA = 26, DSCP_FEEDBACK = 48 };
enum { KIND, FLAGS, PATH, DESTINATION, PARTITION, CRC = 8, NUMBER = 12, SOURCE = 16, BODY = 20 };
enum { MESSAGE = BODY, SIZE = 24, FULL_BYTES = 30, FIRST = 32, STRIDE = 36, GROUP_SIZE, POSITION };
enum { MARKED = BODY, BITS = 24 };

static const uint32_t HEADER_BYTES[] = {[DATA] = 40, [PROBE] = BODY, [ACK] = BITS + ACK_WINDOW / 8};

static uint32_t checksum(const uint8_t *header, uint32_t bytes) {
    uint32_t start = crc32_iscsi((uint8_t *)header, CRC, UINT32_MAX);
    return ~crc32_iscsi((uint8_t *)header + NUMBER, (int)(bytes - NUMBER), start);
}

void wire_write(struct engine_frame *frame, const struct wan_config *config,
                const struct packet *packet, bool has_payload) {
    uint8_t *header = frame->data + UDP_AT + UDP_BYTES;
    uint32_t bytes = HEADER_BYTES[packet->kind] + packet->payload_bytes;
    frame->length = UDP_AT + UDP_BYTES + bytes;
    frame->stored = frame->length - (has_payload ? 0 : packet->payload_bytes);
    /* A probe must not overtake the data whose loss it is to show. */
    datagram_write(frame->data, &(struct datagram){
                                    .mac = config->mac,
                                    .gateway_mac = config->gateway_mac,
                                    .ip = config->ip,
                                    .peer_ip = packet->peer_ip,
                                    .source_port = packet->source_port,
                                    .destination_port = WAN_UDP_PORT,
                                    .dscp = packet->kind == ACK ? DSCP_FEEDBACK : DSCP_DATA,
                                    .ecn = packet->kind == ACK ? 0 : ECN_CAPABLE,
                                    .frame_bytes = frame->length,
                                });
    header[KIND] = packet->kind;
    header[FLAGS] = packet->flags;
    header[PATH] = packet->path;
    header[DESTINATION] = packet->peer_place;
    store32(header + PARTITION, config->partition);
    store32(header + NUMBER, packet->kind == ACK ? packet->arrivals.highest : packet->number);
    store32(header + SOURCE, (uint32_t)config->place << WAN_PLACE_SHIFT | packet->queue_pair);
    if (packet->kind == DATA) {
        store32(header + MESSAGE, packet->message);
        store48(header + SIZE, packet->size_bytes);
        store16(header + FULL_BYTES, packet->full_bytes);
        store32(header + FIRST, packet->group.first);
        store32(header + STRIDE, (uint32_t)packet->group.stride << 24 | packet->group.size << 16 |
                                     packet->position << 8);
    } else if (packet->kind == ACK) {
        store32(header + MARKED, packet->arrivals.marked);
        memcpy(header + BITS, packet->arrivals.bits, sizeof packet->arrivals.bits);
    }
    store32(header + CRC, config->live ? checksum(header, bytes) : 0);
}

static bool fits_its_message(const struct packet *packet) {
    const struct group *group = &packet->group;
    bool is_parity = packet->position >= WAN_MAX_GROUP;
    if (!packet->full_bytes || packet->full_bytes > ENGINE_MAX_FRAME || !group->stride ||
        group->size > WAN_MAX_GROUP || (is_parity && !group->size) ||
        (!is_parity && packet->position && packet->position >= group->size))
        return false;
    uint64_t packets = packets_of(packet->size_bytes, packet->full_bytes);
    uint64_t last = group->first + (uint64_t)group->stride * (group->size ? group->size - 1 : 0);
    uint64_t index = is_parity ? 0 : group->first + (uint64_t)group->stride * packet->position;
    return packets <= UINT32_MAX && last < packets &&
           packet->payload_bytes == bytes_of_packet(packet->size_bytes, packet->full_bytes, index);
}

enum frame_reading wire_read(const struct engine_frame *frame, const struct wan_config *config,
                             struct packet *packet) {
    uint32_t udp_at = datagram_find_udp(frame, WAN_UDP_PORT), at = udp_at + UDP_BYTES;
    if (!udp_at || load32(frame->data + IP_AT + 16) != config->ip)
        return FRAME_FOREIGN;
    if (frame->stored < at + BODY)
        return FRAME_BAD;
    const uint8_t *header = frame->data + at;
    if (header[DESTINATION] != config->place || load32(header + PARTITION) != config->partition)
        return FRAME_FOREIGN;

    uint32_t bytes = load16(frame->data + udp_at + 4) - UDP_BYTES;
    if (header[KIND] < DATA || header[KIND] > ACK || header[PATH] >= WAN_MAX_PATHS)
        return FRAME_BAD;
    uint32_t header_bytes = HEADER_BYTES[header[KIND]];
    if (bytes < header_bytes || bytes > frame->length - at || frame->stored < at + header_bytes)
        return FRAME_BAD;
    bool is_whole = frame->stored >= at + bytes;
    if (config->live && !(is_whole && checksum(header, bytes) == load32(header + CRC)))
        return FRAME_BAD;

    *packet = (struct packet){.kind = header[KIND],
                              .flags = header[FLAGS],
                              .path = header[PATH],
                              .peer_place = header[SOURCE],
                              .peer_ip = load32(frame->data + IP_AT + 12),
                              .number = load32(header + NUMBER),
                              .source_port = (uint16_t)load16(frame->data + udp_at),
                              .is_marked = (frame->data[IP_AT + 1] & 3) == ECN_CONGESTED};
    if (packet->kind == ACK) {
        packet->arrivals.highest = packet->number;
        packet->arrivals.marked = load32(header + MARKED);
        memcpy(packet->arrivals.bits, header + BITS, sizeof packet->arrivals.bits);
    }
    if (packet->kind != DATA)
        return FRAME_GOOD;
    packet->queue_pair = load32(header + SOURCE) & ((1 << WAN_PLACE_SHIFT) - 1);
    packet->message = load32(header + MESSAGE);
    packet->size_bytes = load48(header + SIZE);
    packet->full_bytes = (uint16_t)load16(header + FULL_BYTES);
    packet->group = (struct group){load32(header + FIRST), header[STRIDE], header[GROUP_SIZE]};
    packet->position = header[POSITION];
    packet->payload_bytes = bytes - header_bytes;
    packet->payload = is_whole ? header + header_bytes : NULL;
    return fits_its_message(packet) ? FRAME_GOOD : FRAME_BAD;
}
