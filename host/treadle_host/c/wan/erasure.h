/* A Reed-Solomon code over GF(256), by ISA-L. Its matrix is a Cauchy matrix, so any `count` of a
 * group's data and parity packets give back the rest. All packets are `bytes` long. */
#ifndef TREADLE_WAN_ERASURE_H
#define TREADLE_WAN_ERASURE_H

#include <stdint.h>

/* Writes the parity packet at `position`, which is WAN_MAX_GROUP or more. */
void erasure_encode(const uint8_t *const *data, uint32_t count, uint32_t bytes, uint8_t position,
                    uint8_t *parity);

/* Fills the `losses` data packets at the positions `lost`, which must be zeros, from as many parity
 * packets at `positions`. It overwrites those. */
void erasure_decode(uint8_t *const *data, uint32_t count, uint32_t bytes, const uint8_t *lost,
                    uint8_t *const *parity, const uint8_t *positions, uint32_t losses);

#endif
