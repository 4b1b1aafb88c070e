// What the switch gives a program beyond packets: queues, time, events and random numbers.
// A request can also ask for each of the mistakes that a switch must survive.
#include <core.p4>
#include <v1model.p4>

const bit<9> EVENT_PORT = 509;
const bit<9> WATCHER_PORT = 7;

header ethernet_t { bit<48> destination; bit<48> source; bit<16> ether_type; }
header request_t {
    bit<8> op; bit<4> padding; bit<3> priority; bit<9> port; bit<32> operand;
    bit<32> enq_qdepth; bit<32> deq_qdepth; bit<32> deq_timedelta; bit<48> egress_time;
    bit<32> length;
}
header word_t { bit<8> value; }
header filler_t { bit<512> zeros; }
struct headers_t { ethernet_t ethernet; request_t request; word_t[2] words; filler_t filler; }
struct metadata_t { @field_list(1) bit<1> unused; }

#include "blocks.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t standard) {
    state start {
        transition select(standard.ingress_port) { EVENT_PORT: accept; default: request; }
    }
    state request {
        packet.extract(hdr.ethernet);
        packet.extract(hdr.request);
        transition select(hdr.request.op) { 10: spin; default: accept; }
    }
    state spin {
        hdr.request.operand = hdr.request.operand | 1;
        transition select(hdr.request.operand) { 0: accept; default: spin; }
    }
}

CONTROL(In) {
    register<bit<32>>(4) cells;
    counter(4, CounterType.packets) tallies;
    meter(4, MeterType.packets) buckets;

    action spin() {
        for (bit<32> i = 0; i < hdr.request.operand; i = i | 1) { hdr.request.length = i; }
    }

    apply {
        if (!hdr.request.isValid()) { standard.egress_spec = WATCHER_PORT; exit; }
        standard.egress_spec = hdr.request.port;
        standard.priority = hdr.request.priority;
        bit<32> operand = hdr.request.operand;
        switch (hdr.request.op) {
            1: { random(hdr.request.operand, 10, operand); }
            2: {
                cells.write(operand, 5);
                cells.read(hdr.request.operand, operand);
                tallies.count(operand);
                buckets.execute_meter(operand, hdr.request.length);
                hdr.words[operand].value = 1;
            }
            3: { resubmit_preserving_field_list(1); }
            5: { standard.mcast_grp = 1; }
            7: { assert(operand == 0); }
            8: { spin(); }
            12: { log_msg("operand {} on port {}", { operand, standard.ingress_port }); }
            9: { standard.mcast_grp = 1; }
        }
    }
}

CONTROL(Out) {
    apply {
        if (!hdr.request.isValid()) { exit; }
        hdr.request.enq_qdepth = (bit<32>) standard.enq_qdepth;
        hdr.request.deq_qdepth = (bit<32>) standard.deq_qdepth;
        hdr.request.deq_timedelta = standard.deq_timedelta;
        hdr.request.egress_time = standard.egress_global_timestamp;
        hdr.request.length = standard.packet_length;
        bit<8> op = hdr.request.op;
        if (op == 11) { hdr.filler.setValid(); }
        if (op == 4 || op == 5 || op == 11) { recirculate_preserving_field_list(1); }
        if (op == 6) { clone(CloneType.E2E, 1); }
    }
}

V1Switch(Parse(), NoChecksum(), In(), Out(), NoChecksum(), EmitAll()) main;
