/* Fields of up to 64 bits. Headers stay as they are on the wire, so bit 0 is a byte's highest. */
#pragma once

#include <endian.h>

#include "switch.h"

INLINE u64 low_mask(u32 width) { return width < 64 ? ((u64)1 << width) - 1 : UINT64_MAX; }

/* Touches exactly `size` bytes, at most 8: a wider load would wait for its neighbours' stores. */
INLINE u64 load_big_endian(const u8 *bytes, u32 size) {
    u64 value = 0;
    u32 four;
    u16 two;
    if (size & 8) return memcpy(&value, bytes, 8), be64toh(value);
    if (size & 4) memcpy(&four, bytes, 4), value = be32toh(four);
    if (size & 2) memcpy(&two, bytes + (size & 4), 2), value = value << 16 | be16toh(two);
    if (size & 1) value = value << 8 | bytes[size - 1];
    return value;
}

INLINE void store_big_endian(u8 *bytes, u32 size, u64 value) {
    if (size & 8) memcpy(bytes, &(u64){htobe64(value)}, 8);
    if (size & 1) bytes[size - 1] = value, value >>= 8;
    if (size & 2) memcpy(bytes + (size & 4), &(u16){htobe16(value)}, 2), value >>= 16;
    if (size & 4) memcpy(bytes, &(u32){htobe32(value)}, 4);
}

INLINE u64 get_bits(const u8 *bytes, u32 offset, u32 width) {
    bytes += offset / 8;
    u32 end = offset % 8 + width, size = (end + 7) / 8, after = 8 * size - end;
    u64 value = size <= 8 ? load_big_endian(bytes, size) >> after
                          : load_big_endian(bytes, 8) << (8 - after) | bytes[8] >> after;
    return value & low_mask(width);
}

INLINE void put_bits(u8 *bytes, u32 offset, u32 width, u64 value) {
    bytes += offset / 8;
    u32 end = offset % 8 + width, size = (end + 7) / 8, after = 8 * size - end;
    if (size > 8) {
        bytes[8] = value << after | (bytes[8] & low_mask(after));
        value >>= 8 - after, width -= 8 - after, size = 8, after = 0;
    }
    u64 mask = low_mask(width) << after;
    u64 kept = width == 8 * size ? 0 : load_big_endian(bytes, size) & ~mask;
    store_big_endian(bytes, size, kept | (value << after & mask));
}

void tsw_copy_unaligned(u8 *to, u32 to_offset, const u8 *from, u32 from_offset, u32 width);

INLINE void copy_bits(u8 *to, u32 to_offset, const u8 *from, u32 from_offset, u32 width) {
    if ((to_offset | from_offset | width) % 8 == 0)
        memcpy(to + to_offset / 8, from + from_offset / 8, width / 8);
    else if (__builtin_constant_p(width) && width <= 64)
        put_bits(to, to_offset, width, get_bits(from, from_offset, width));
    else
        tsw_copy_unaligned(to, to_offset, from, from_offset, width);
}

/* P4 defines shifts by any amount, and C does not. */
INLINE u64 shift_left(u64 value, u64 amount) { return amount < 64 ? value << amount : 0; }
INLINE u64 shift_right(u64 value, u64 amount) { return amount < 64 ? value >> amount : 0; }
INLINE u64 shift_right_signed(u64 value, u64 amount) { return (i64)value >> MIN(amount, 63); }

INLINE u64 sign_extend(u64 value, u32 width) {
    return (i64)(value << (64 - width)) >> (64 - width);
}

/* A varbit follows its header's fixed fields, as a length in two bytes and then its own bytes. */
INLINE u32 varbit_size(const u8 *varbit) { return load_big_endian(varbit, 2); }
INLINE void varbit_resize(u8 *varbit, u32 size) { store_big_endian(varbit, 2, size); }
