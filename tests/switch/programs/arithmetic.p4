// Every operator, at widths on both sides of a machine word and off byte boundaries.
#include <core.p4>
#include <v1model.p4>

#define OPERANDS(W, PAD) header operands_##W##_t { \
    bit<3> skew; bit<W> a; bit<W> b; int<W> x; int<W> y; bit<W> r; int<W> z; bit<PAD> flags; }
OPERANDS(7, 11)
OPERANDS(32, 13)
OPERANDS(64, 13)
OPERANDS(65, 15)
OPERANDS(128, 13)
OPERANDS(200, 13)

header request_t { bit<8> width; bit<8> op; bit<8> shift; }
header lanes_t { bit<2048> lanes; }
header word_t { bit<16> value; }

struct headers_t {
    request_t request;
    operands_7_t w7;
    operands_32_t w32;
    operands_64_t w64;
    operands_65_t w65;
    operands_128_t w128;
    operands_200_t w200;
    lanes_t vector;
    word_t[4] words;
}
struct metadata_t { bit<200> wide; bit<200> unset; int<9> narrow; }

#include "blocks.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t standard) {
    state start {
        packet.extract(hdr.request);
        transition select(hdr.request.width) {
            0: w7; 1: w32; 2: w64; 3: w65; 4: w128; 5: w200; 6: vector; default: words;
        }
    }
    state w7 { packet.extract(hdr.w7); transition accept; }
    state w32 { packet.extract(hdr.w32); transition accept; }
    state w64 { packet.extract(hdr.w64); transition accept; }
    state w65 { packet.extract(hdr.w65); transition accept; }
    state w128 { packet.extract(hdr.w128); transition accept; }
    state w200 { packet.extract(hdr.w200); transition accept; }
    state vector { packet.extract(hdr.vector); transition accept; }
    state words {
        packet.extract(hdr.words.next);
        bit<32> index = hdr.words.lastIndex;
        transition select(index + 1) { 4: accept; default: words; }
    }
}

#define COMPUTE(W, h) action compute_##W(bit<8> op, bit<8> n) { \
    if (op == 0)  { h.r = h.a + h.b; h.z = h.x + h.y; } \
    if (op == 1)  { h.r = h.a - h.b; h.z = h.x - h.y; } \
    if (op == 2)  { h.r = h.a * h.b; h.z = h.x * h.y; } \
    if (op == 3)  { h.r = h.a |+| h.b; h.z = h.x |+| h.y; } \
    if (op == 4)  { h.r = h.a |-| h.b; h.z = h.x |-| h.y; } \
    if (op == 5)  { h.r = h.a << n; h.z = h.x << n; } \
    if (op == 6)  { h.r = h.a >> n; h.z = h.x >> n; } \
    if (op == 7)  { h.r = ~h.a & h.b | h.a ^ (bit<W>) h.x; h.z = -h.x; } \
    if (op == 8)  { h.r[5:1] = h.a[W - 1:W - 5]; h.z = (int<W>) (int<5>) h.b[4:0]; } \
    if (op == 9)  { h.r = h.a[W - 4:0] ++ h.b[W - 1:W - 3]; h.z = (h.x >> 3) + (h.y << 2); } \
    if (op == 10) { h.r = h.a < h.b ? h.a : h.b; h.z = h.x > h.y ? h.x : h.y; } \
    if (op == 11) { h.r = (h.a + h.b) >> 1; h.z = (h.x - h.y) >> 1; } \
    h.flags[5:0] = (bit<1>) (h.a <= h.b) ++ (bit<1>) (h.a == h.b) ++ (bit<1>) (h.x < h.y) ++ \
        (bit<1>) (h.z >= 0) ++ (bit<1>) (h.z < -3) ++ (bit<1>) (h.r > 5 && h.x != h.y); \
}

#define TWICE(x) (x ++ x)
const bit<2048> LOW = TWICE(TWICE(TWICE(TWICE(TWICE(TWICE(32w0x7fffffff))))));

CONTROL(In) {
    register<bit<2048>>(2) sums;

    COMPUTE(7, hdr.w7)
    COMPUTE(32, hdr.w32)
    COMPUTE(64, hdr.w64)
    COMPUTE(65, hdr.w65)
    COMPUTE(128, hdr.w128)
    COMPUTE(200, hdr.w200)

    action accumulate(bit<32> slot) {
        bit<2048> a;
        bit<2048> b = hdr.vector.lanes;
        sums.read(a, slot);
        hdr.vector.lanes = slot == 0 ? ((a & LOW) + (b & LOW)) ^ ((a ^ b) & ~LOW) : a + b;
        sums.write(slot, hdr.vector.lanes);
    }

    action running_totals() {
        bit<16> total = 0;
        for (bit<8> i = 0; i < 4; i = i + 1) {
            if (i == hdr.request.op) { continue; }
            total = total + hdr.words[i].value;
            if (total[3:0] == 0) { break; }
            hdr.words[i].value = total;
        }
    }

    apply {
        standard.egress_spec = 1;
        bit<8> op = hdr.request.op;
        bit<8> n = hdr.request.shift;
        if (hdr.w7.isValid()) { compute_7(op, n); }
        if (hdr.w32.isValid()) { compute_32(op, n); }
        if (hdr.w64.isValid()) { compute_64(op, n); }
        if (hdr.w65.isValid()) { compute_65(op, n); }
        if (hdr.w128.isValid()) { compute_128(op, n); }
        if (hdr.w200.isValid()) {
            compute_200(op, n);
            if (n[0:0] == 1) { meta.wide = hdr.w200.r; }
            meta.narrow = (int<9>) hdr.w200.z;
        }
        if (hdr.vector.isValid()) { accumulate((bit<32>) n[0:0]); }
        if (hdr.words[3].isValid()) { running_totals(); }
    }
}

// Metadata crosses the queue, and what this packet never set is zero.
CONTROL(Out) {
    apply {
        if (hdr.w200.isValid()) {
            hdr.w200.a = meta.wide | meta.unset;
            hdr.w200.x = (int<200>) meta.narrow;
            meta.unset = hdr.w200.b;
        }
    }
}

V1Switch(Parse(), NoChecksum(), In(), Out(), NoChecksum(), EmitAll()) main;
