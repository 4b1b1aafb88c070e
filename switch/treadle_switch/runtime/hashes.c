/* The tables behind the CRCs, and the one CRC that needs none. */
#include "hashes.h"

tsw_crc_table tsw_crc16_table, tsw_crc32_table;

static void fill(tsw_crc_table table, u32 reflected_polynomial) {
    for (u32 byte = 0; byte < 256; byte++) {
        u32 crc = byte;
        for (int zeros = 0; zeros < 4; zeros++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? reflected_polynomial : 0);
            table[zeros][byte] = crc;
        }
    }
}

__attribute__((constructor)) static void fill_tables(void) {
    fill(tsw_crc16_table, 0xa001);
    fill(tsw_crc32_table, 0xedb88320);
}

u64 hash_crc_ccitt(const u8 *bytes, size_t size) {
    u16 crc = 0xffff;
    while (size--) {
        crc ^= *bytes++ << 8;
        for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
    }
    return crc;
}
