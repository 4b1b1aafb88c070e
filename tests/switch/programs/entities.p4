// One of every P4Runtime entity. A request names a table or an extern and gives it three operands;
// the answer comes back in `result`, on the port that the action chose or else on port 1.
#include <core.p4>
#include <v1model.p4>

const bit<9> CPU_PORT = 510;

@controller_header("packet_in")
header packet_in_t { bit<9> ingress_port; bit<7> padding; }

@controller_header("packet_out")
header packet_out_t { bit<9> egress_port; bit<7> padding; }

header request_t {
    bit<8>   op;
    bit<4>   tag;
    bit<12>  a;
    bit<32>  b;
    bit<128> c;
    bit<32>  result;
}

struct headers_t { packet_out_t packet_out; packet_in_t packet_in; request_t request; }
struct metadata_t { bit<2> colour; bool listed; }
struct pair_t { bit<4> tag; bit<12> a; }
struct sighting_t { bit<12> a; bit<128> c; }

#include "blocks.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t standard) {
    value_set<pair_t>(2) pairs;

    state start {
        transition select(standard.ingress_port) { CPU_PORT: from_cpu; default: request; }
    }
    state from_cpu { packet.extract(hdr.packet_out); transition accept; }
    state request {
        packet.extract(hdr.request);
        transition select(hdr.request.tag, hdr.request.a) { pairs: listed; default: accept; }
    }
    state listed { meta.listed = true; transition accept; }
}

CONTROL(In) {
    direct_counter(CounterType.packets_and_bytes) hits;
    direct_meter<bit<2>>(MeterType.packets) policer;
    counter(4, CounterType.packets_and_bytes) tallies;
    meter(4, MeterType.bytes) buckets;
    register<bit<32>>(4) cells;
    register<bit<128>>(4) wide_cells;
    register<int<8>>(4) signed_cells;
    action_profile(16) profile;
    @max_group_size(8) action_selector(HashAlgorithm.crc16, 16, 16) chooser;

    action answer(bit<32> result) { hdr.request.result = result; }
    action forward(bit<9> port, bit<128> c) { standard.egress_spec = port; hdr.request.c = c; }
    action drop() { mark_to_drop(standard); }
    action police() { policer.read(meta.colour); }

    table exact_table {
        key = { hdr.request.a: exact @name("a"); hdr.request.c: exact @name("c"); }
        actions = { answer; @tableonly forward; @defaultonly drop; }
        default_action = answer(7);
        counters = hits;
        size = 512;
    }
    table prefix_table {
        key = { hdr.request.tag: exact @name("tag"); hdr.request.b: lpm @name("b"); }
        actions = { answer; }
        size = 4096;
    }
    table wide_prefix_table {
        key = { hdr.request.c: lpm @name("c"); }
        actions = { answer; }
    }
    table ternary_table {
        key = {
            hdr.request.tag: optional @name("tag");
            hdr.request.b: ternary @name("b");
            hdr.request.c: ternary @name("c");
        }
        actions = { answer; }
    }
    table range_table {
        key = {
            hdr.request.tag: ternary @name("tag");
            hdr.request.a: range @name("a");
            hdr.request.c: range @name("c");
        }
        actions = { answer; }
    }
    table constant_table {
        key = { hdr.request.a: ternary @name("a"); hdr.request.tag: range @name("tag"); }
        actions = { answer; }
        const default_action = answer(0);
        const entries = {
            (0x001, 0..7): answer(1);
            (0x001 &&& 0x001, _): answer(2);
            (_, 3): answer(3);
        }
    }
    table profile_table {
        key = { hdr.request.a: exact @name("a"); }
        actions = { answer; }
        implementation = profile;
    }
    table selector_table {
        key = {
            hdr.request.a: exact @name("a");
            hdr.request.tag: selector;
            hdr.request.b: selector;
        }
        actions = { answer; }
        implementation = chooser;
    }
    table metered_table {
        key = { hdr.request.a: exact @name("a"); }
        actions = { police; }
        meters = policer;
        support_timeout = true;
        size = 2;
    }

    apply {
        standard.egress_spec = 1;
        if (hdr.packet_out.isValid()) {
            standard.egress_spec = hdr.packet_out.egress_port;
            hdr.packet_out.setInvalid();
            exit;
        }
        if (!hdr.request.isValid()) { drop(); exit; }
        switch (hdr.request.op) {
            1: { if (exact_table.apply().miss) { hdr.request.tag = 15; } }
            2: { prefix_table.apply(); }
            3: { wide_prefix_table.apply(); }
            4: { ternary_table.apply(); }
            5: { range_table.apply(); }
            6: { constant_table.apply(); }
            7: { profile_table.apply(); }
            8: { selector_table.apply(); }
            9: { metered_table.apply(); hdr.request.result = (bit<32>) meta.colour; }
            10: { tallies.count(hdr.request.b); }
            11: { buckets.execute_meter(hdr.request.b, hdr.request.result); }
            12: {
                bit<128> old;
                wide_cells.read(old, hdr.request.b);
                wide_cells.write(hdr.request.b, hdr.request.c);
                hdr.request.c = old;
                cells.read(hdr.request.result, hdr.request.b);
                signed_cells.write(hdr.request.b, (int<8>) hdr.request.a[7:0]);
            }
            13: { digest<sighting_t>(1, { hdr.request.a, hdr.request.c }); }
            14: { hdr.request.result = meta.listed ? 32w1 : 32w0; }
            15: {
                standard.egress_spec = CPU_PORT;
                hdr.packet_in = { standard.ingress_port, 0 };
            }
            16: { standard.egress_spec = hdr.request.a[8:0]; }
        }
    }
}

CONTROL(Out) { apply {} }

V1Switch(Parse(), NoChecksum(), In(), Out(), NoChecksum(), EmitAll()) main;
