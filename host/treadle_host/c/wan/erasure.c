#include "erasure.h"

#include <isa-l/erasure_code.h>

#include "engine.h"
#include "wan.h"

enum { TABLE_BYTES = 32 }; /* ISA-L's, for each coefficient */

static uint8_t coefficient(uint8_t parity_position, uint8_t data_position) {
    return gf_inv(parity_position ^ data_position);
}

static void combine(const uint8_t *const *packets, uint8_t *coefficients, uint32_t count,
                    uint32_t bytes, uint8_t *sum) {
    uint8_t tables[WAN_MAX_GROUP * TABLE_BYTES];
    ec_init_tables((int)count, 1, coefficients, tables);
    ec_encode_data((int)bytes, (int)count, 1, tables, (uint8_t **)packets, &sum);
}

void erasure_encode(const uint8_t *const *data, uint32_t count, uint32_t bytes, uint8_t position,
                    uint8_t *parity) {
    uint8_t row[WAN_MAX_GROUP];
    for (uint32_t each = 0; each < count; each++)
        row[each] = coefficient(position, (uint8_t)each);
    combine(data, row, count, bytes, parity);
}

/* Takes the known packets' share out of the parity, and solves for what is left. */
void erasure_decode(uint8_t *const *data, uint32_t count, uint32_t bytes, const uint8_t *lost,
                    uint8_t *const *parity, const uint8_t *positions, uint32_t losses) {
    uint8_t known[ENGINE_MAX_FRAME];
    uint8_t matrix[WAN_MAX_PARITY * WAN_MAX_PARITY], inverse[WAN_MAX_PARITY * WAN_MAX_PARITY];
    for (uint32_t row = 0; row < losses; row++) {
        erasure_encode((const uint8_t *const *)data, count, bytes, positions[row], known);
        for (uint32_t at = 0; at < bytes; at++)
            parity[row][at] ^= known[at];
        for (uint32_t column = 0; column < losses; column++)
            matrix[row * losses + column] = coefficient(positions[row], lost[column]);
    }
    gf_invert_matrix(matrix, inverse, (int)losses);
    for (uint32_t row = 0; row < losses; row++)
        combine((const uint8_t *const *)parity, inverse + row * losses, losses, bytes,
                data[lost[row]]);
}
