/* Integers of more than 64 bits: arrays of `n` words, lowest first, in two's complement.
 *
 * `n` is a constant at every call, so the compiler unrolls or vectorises each loop.
 */
#pragma once

#include "bits.h"

#define EACH_WORD(i, n) for (u32 i = 0; i < (n); i++)

INLINE u64 wide_fill(const u64 *a, u32 n, bool is_signed) {
    return is_signed && (i64)a[n - 1] < 0 ? UINT64_MAX : 0;
}

/* Reads the lowest `n` words of a field on the wire. */
INLINE void wide_load(u64 *restrict out, u32 n, const u8 *bytes, u32 offset, u32 width) {
    u32 whole = MIN(n, width / 64), end = offset + width;
    if (end % 8 == 0)
        EACH_WORD(i, whole) out[i] = load_big_endian(bytes + end / 8 - 8 * ((size_t)i + 1), 8);
    else
        EACH_WORD(i, whole) out[i] = get_bits(bytes, end - 64 * (i + 1), 64);
    for (u32 i = whole; i < n; i++) out[i] = i == whole ? get_bits(bytes, offset, width % 64) : 0;
}

INLINE void wide_store(u8 *restrict bytes, u32 offset, u32 width, const u64 *a) {
    u32 whole = width / 64, end = offset + width;
    if (end % 8 == 0)
        EACH_WORD(i, whole) store_big_endian(bytes + end / 8 - 8 * ((size_t)i + 1), 8, a[i]);
    else
        EACH_WORD(i, whole) put_bits(bytes, end - 64 * (i + 1), 64, a[i]);
    if (width % 64) put_bits(bytes, offset, width % 64, a[whole]);
}

INLINE void wide_extend(u64 *restrict out, u32 n, const u64 *a, u32 a_words, bool is_signed) {
    EACH_WORD(i, a_words) out[i] = a[i];
    for (u32 i = a_words; i < n; i++) out[i] = wide_fill(a, a_words, is_signed);
}

/* Reads `a` as a signed number of `width` bits, which end in its top word. */
INLINE void wide_wrap(u64 *restrict out, u32 n, const u64 *a, u32 width) {
    EACH_WORD(i, n - 1) out[i] = a[i];
    out[n - 1] = sign_extend(a[n - 1], width - 64 * (n - 1));
}

INLINE void wide_and(u64 *restrict out, u32 n, const u64 *a, const u64 *b) {
    EACH_WORD(i, n) out[i] = a[i] & b[i];
}

INLINE void wide_or(u64 *restrict out, u32 n, const u64 *a, const u64 *b) {
    EACH_WORD(i, n) out[i] = a[i] | b[i];
}

INLINE void wide_xor(u64 *restrict out, u32 n, const u64 *a, const u64 *b) {
    EACH_WORD(i, n) out[i] = a[i] ^ b[i];
}

/* Adds word by word, which vectorises, and only then walks the carries, if there were any. */
INLINE void wide_add(u64 *restrict out, u32 n, const u64 *a, const u64 *b) {
    u64 carries = 0;
    EACH_WORD(i, n) {
        out[i] = a[i] + b[i];
        carries |= (a[i] & b[i]) | ((a[i] | b[i]) & ~out[i]);
    }
    if (!(carries >> 63)) return;
    bool carry = false;
    EACH_WORD(i, n) {
        bool first = out[i] < a[i];
        carry = first | __builtin_add_overflow(out[i], (u64)carry, &out[i]);
    }
}

INLINE void wide_subtract(u64 *out, u32 n, const u64 *a, const u64 *b) {
    bool borrow = false;
    EACH_WORD(i, n) {
        u64 difference;
        bool first = __builtin_sub_overflow(a[i], b[i], &difference);
        borrow = first | __builtin_sub_overflow(difference, (u64)borrow, &out[i]);
    }
}

INLINE void wide_shift_left(u64 *restrict out, u32 n, const u64 *a, u64 amount) {
    u64 words = amount / 64, bits = amount % 64;
    EACH_WORD(i, n) {
        u64 high = i >= words ? a[i - words] : 0, low = i > words ? a[i - words - 1] : 0;
        out[i] = high << bits | shift_right(low, 64 - bits);
    }
}

INLINE void wide_shift_right(u64 *restrict out, u32 n, const u64 *a, u32 a_words, bool is_signed,
                             u64 amount) {
    u64 words = amount / 64, bits = amount % 64, fill = wide_fill(a, a_words, is_signed);
    EACH_WORD(i, n) {
        u64 low = i + words < a_words ? a[i + words] : fill;
        u64 high = i + words + 1 < a_words ? a[i + words + 1] : fill;
        out[i] = low >> bits | shift_left(high, 64 - bits);
    }
}

INLINE bool wide_differ(const u64 *a, const u64 *b, u32 n) {
    u64 difference = 0;
    EACH_WORD(i, n) difference |= a[i] ^ b[i];
    return difference;
}

/* Returns a number below, at or above zero, as memcmp does. */
INLINE int wide_compare(const u64 *a, const u64 *b, u32 n, bool is_signed) {
    if (wide_fill(a, n, is_signed) != wide_fill(b, n, is_signed)) return (i64)a[n - 1] < 0 ? -1 : 1;
    for (u32 i = n; i--;)
        if (a[i] != b[i]) return a[i] < b[i] ? -1 : 1;
    return 0;
}

void wide_multiply(u64 *restrict out, u32 n, const u64 *a, const u64 *b);

/* Gives the unsigned quotient, or the remainder. If `b` is zero the result means nothing. */
void wide_divide(u64 *restrict out, u32 n, const u64 *a, const u64 *b, bool gives_remainder);
