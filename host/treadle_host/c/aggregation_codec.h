/*
 * Elements to lanes and back, a block at a time. A block is what one full packet carries.
 *
 * Switches add integers, so all ranks scale a block of floats by the same power of two, chosen from
 * its largest finite magnitude on any rank (its peak) so that no sum can overflow. Integer addition
 * has no order, and every rank therefore gets the same bits in every run.
 */
#ifndef TREADLE_AGGREGATION_CODEC_H
#define TREADLE_AGGREGATION_CODEC_H

#include "aggregation.h"
#include "aggregation_wire.h"

struct codec {
    struct aggregation_request request;
    uint32_t world_size;
    uint32_t lanes, block_elements, blocks;
    int magnitude_bits;
};

/* Magnitudes are the bits of a float, which order as the floats do. */
struct block_survey {
    uint32_t peak;
    uint32_t norm; /* only if the request prunes */
    bool has_non_finite;
};

struct codec codec_for(const struct aggregation_request *, uint32_t world_size, uint32_t lanes);

struct block_survey codec_survey(const struct codec *, uint32_t block);

/* How many lanes the block's packet has. */
uint32_t codec_lanes(const struct codec *, uint32_t block);
/* NaN and infinities count as 0 here. Also writes the block's part of next_residual. */
void codec_encode(const struct codec *, uint32_t block, uint32_t peak, lane_t *lanes);
void codec_decode(const struct codec *, uint32_t block, uint32_t peak, const lane_t *lanes);
/* For a block that is not sent: the output is 0, and all of the input goes to next_residual. */
void codec_skip(const struct codec *, uint32_t block);

/* One lane for each of `lanes` elements from `first`, whose sum tells which are NaN or infinite. */
void codec_encode_non_finite(const struct codec *, uint32_t first, lane_t *lanes);
void codec_decode_non_finite(const struct codec *, uint32_t first, const lane_t *lanes);

#endif
