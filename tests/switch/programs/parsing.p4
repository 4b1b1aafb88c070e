// Stacks, unions, varbits, lookahead, parser errors, hashes and checksums.
// A report in front of each frame says what the parser and the hashes made of it.
#include <core.p4>
#include <v1model.p4>

error { Refused }

header report_t {
    bit<8> parser_error; bit<7> peeked; bit<1> checksum_error; bit<32> length;
    bit<16> crc16; bit<32> crc32; bit<16> csum16; bit<16> xor16; bit<64> identity;
}
header request_t { bit<3> shape; bit<5> size; bit<8> op; bit<16> checksum; }
header label_t { bit<15> value; bit<1> last; }
header short_t { bit<8> kind; }
header long_t { bit<8> kind; bit<24> value; }
header_union option_t { short_t brief; long_t full; }
header blob_t { bit<4> before; varbit<96> data; bit<12> after; }

struct headers_t {
    report_t report;
    request_t request;
    label_t[3] labels;
    label_t[3] saved;
    option_t option;
    option_t[2] options;
    blob_t blob;
    blob_t twin;
}
struct metadata_t { bit<7> peeked; }

#include "blocks.p4"

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t standard) {
    state start {
        packet.extract(hdr.request);
        verify(hdr.request.op != 15, error.Refused);
        transition select(hdr.request.shape, hdr.request.size) {
            (0, _): labels;
            (1, _): option;
            (2, _): options;
            (3, _): blob;
            (4, 0 &&& 1): skip;
            (4, 3 .. 9): peek;
            (5, _): accept;
            (6, _): odd_blob;
        }
    }
    state labels {
        packet.extract(hdr.labels.next);
        transition select(hdr.labels.last.last) { 0: labels; 1: accept; }
    }
    state option {
        transition select(packet.lookahead<bit<1>>()) { 0: brief; 1: full; }
    }
    state brief { packet.extract(hdr.option.brief); transition accept; }
    state full { packet.extract(hdr.option.full); transition accept; }
    state options {
        transition select(packet.lookahead<bit<2>>()) { 0: accept; 1: next_brief; _: next_full; }
    }
    state next_brief { packet.extract(hdr.options.next.brief); transition options; }
    state next_full { packet.extract(hdr.options.next.full); transition options; }
    state blob { packet.extract(hdr.blob, 8 * (bit<32>) hdr.request.size[3:0]); transition accept; }
    state odd_blob { packet.extract(hdr.blob, (bit<32>) hdr.request.size); transition accept; }
    state skip { packet.advance(2 * (bit<32>) hdr.request.size); transition labels; }
    state peek { meta.peeked = packet.lookahead<long_t>().value[10:4]; transition accept; }
}

control Verify(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(hdr.request.op < 8, { hdr.request.shape, hdr.request.size, hdr.request.op },
                        hdr.request.checksum, HashAlgorithm.csum16);
    }
}

#define HASH(algorithm, base, span) hash(hdr.report.algorithm, HashAlgorithm.algorithm, base, { \
    hdr.request.size, 3w5, meta.peeked, hdr.request.op, \
    hdr.request.checksum, standard.ingress_port }, span)

CONTROL(In) {
    apply {
        standard.egress_spec = 1;
        hdr.report.setValid();
        hdr.report.peeked = meta.peeked;
        hdr.report.checksum_error = standard.checksum_error;
        error e = standard.parser_error;
        if (e == error.PacketTooShort) { hdr.report.parser_error = 1; }
        if (e == error.NoMatch) { hdr.report.parser_error = 2; }
        if (e == error.StackOutOfBounds) { hdr.report.parser_error = 3; }
        if (e == error.HeaderTooShort) { hdr.report.parser_error = 4; }
        if (e == error.ParserInvalidArgument) { hdr.report.parser_error = 5; }
        if (e == error.Refused) { hdr.report.parser_error = 6; }
        if (!hdr.request.isValid()) { exit; }
        HASH(crc16, 16w7, 32w1000);
        HASH(crc32, 32w0, 64w0x100000000);
        HASH(csum16, 16w0, 32w0x10000);
        HASH(xor16, 16w0, 32w0x10000);
        HASH(identity, 64w0, 64w0xffffffffffffffff);

        bit<3> op = hdr.request.op[2:0];
        if (op == 0) { hdr.labels.pop_front(1); }
        if (op == 1) { hdr.labels.push_front(2); hdr.labels[0] = { 99, 0 }; }
        if (op == 2) { hdr.saved = hdr.labels; hdr.twin = hdr.blob; }
        if (op == 3) { hdr.labels[0].setInvalid(); hdr.blob.setInvalid(); }
        if (op == 4) { hdr.option.full.setValid(); hdr.options[1].brief.setValid(); }
        if (op == 5 && hdr.option.isValid()) { hdr.options[0] = hdr.option; }
        if (op == 6 && hdr.labels[0].isValid()) {
            hdr.labels[hdr.labels[0].value[0:0]].value = 1234;
            hdr.report.peeked = hdr.labels[0] == hdr.labels[1] ? 7w1 : 7w2;
        }
        if (op == 7 && hdr.blob.isValid()) {
            hdr.twin.setValid();
            hdr.twin.data = hdr.blob.data;
            hdr.report.peeked = hdr.twin.data == hdr.blob.data ? 7w1 : 7w2;
        }
    }
}

CONTROL(Out) {
    apply { hdr.report.length = standard.packet_length; }
}

control Update(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum_with_payload(hdr.request.isValid(),
                                     { hdr.labels[1].value, hdr.request.op, hdr.blob.data },
                                     hdr.request.checksum, HashAlgorithm.csum16);
    }
}

V1Switch(Parse(), Verify(), In(), Out(), Update(), EmitAll()) main;
