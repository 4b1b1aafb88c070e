/*
 * Counts what a link loses in silence.
 *
 * A probe says how many frames its sender has put on the link, and ingress knows how many came.
 * Both counts are taken at the link's very ends, so a queue's drops are in neither. The controller
 * hears only when their difference has moved: a healthy link sends it nothing.
 */
#ifndef TREADLE_LOSSES_P4
#define TREADLE_LOSSES_P4

#include "packet.p4"

@name(".received_packets")  register<bit<32>>(512) received_packets;
@name(".discarded_packets") register<bit<32>>(512) discarded_packets;

control Arrivals(in standard_metadata_t standard) {
    apply {
        bit<32> received;
        received_packets.read(received, (bit<32>)standard.ingress_port);
        received_packets.write((bit<32>)standard.ingress_port, received + 1);
    }
}

control Discards(in headers_t hdr) {
    apply {
        bit<32> discarded;
        discarded_packets.read(discarded, (bit<32>)hdr.event.port[8:0]);
        discarded_packets.write((bit<32>)hdr.event.port[8:0], discarded + hdr.event.sequence);
    }
}

control Losses(in headers_t hdr, inout metadata_t meta, in standard_metadata_t standard) {
    @name(".told_losses")     register<bit<32>>(512) told_losses;
    @name(".told_loss_times") register<bit<48>>(512) told_times;

    bit<48> least_gap = 0;

    @name(".report_losses")
    action report_losses(bit<48> period) {
        least_gap = period;
    }

    @name(".loss_reporting")
    table loss_reporting {
        actions = { report_losses; NoAction; }
        default_action = NoAction();
    }

    apply {
        bit<32> port = (bit<32>)standard.ingress_port;
        bit<32> received;
        bit<32> told;
        received_packets.read(received, port);
        received = received - 1;  // before this probe, as the sender counts
        told_losses.read(told, port);
        if (hdr.probe.sent_packets - received == told) {
            return;
        }
        loss_reporting.apply();
        bit<48> told_time;
        told_times.read(told_time, port);
        if (least_gap != 0
                && (told_time == 0 || standard.ingress_global_timestamp - told_time >= least_gap)) {
            told_losses.write(port, hdr.probe.sent_packets - received);
            told_times.write(port, standard.ingress_global_timestamp);
            meta.loss_port = standard.ingress_port;
            meta.loss_received = received;
            discarded_packets.read(meta.loss_discarded, port);
            clone_preserving_field_list(CloneType.I2E, SESSION_CPU, KEEP_LOSS);
        }
    }
}

// Turns the clone of a probe into a loss report.
control LossReport(inout headers_t hdr, in metadata_t meta) {
    apply {
        hdr.event.kind = EventKind.LOSS_REPORT;
        hdr.event.port = (bit<16>)meta.loss_port;
        hdr.loss_report = { hdr.probe.sent_packets, meta.loss_received, meta.loss_discarded };
        hdr.probe.setInvalid();
    }
}

#endif
