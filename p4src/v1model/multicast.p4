/*
 * Sparse multicast. The packet names its members, so a switch holds nothing for a member set.
 *
 * A packet climbs to the lowest switch that is above its source and all its members, and is copied
 * on the way down from there. Reports climb the same tree, are merged at each tier, and come down
 * to the source as one.
 *
 *   multicast_members.p4    the member set -> this switch's children
 *   multicast_copies.p4     up, down, detours and pruning
 *   multicast_feedback.p4   merging
 */
#ifndef TREADLE_MULTICAST_P4
#define TREADLE_MULTICAST_P4

#include "liveness.p4"
#include "multicast_copies.p4"
#include "multicast_feedback.p4"
#include "multicast_members.p4"
#include "packet.p4"

control Multicast(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    @name(".multicast_job_traffic") direct_counter(CounterType.packets_and_bytes) traffic;

    children_t alive = 0;
    bit<512>   child_ports = 0;
    children_t from_child = 0;  // empty for a packet from above
    children_t in_job = 0;
    bit<32>    slot = 0;
    port_set_t dead;

    // `ports` has a byte for each child.
    @name(".multicast_locate")
    action locate(bit<2> tier, bit<8> pod, bit<8> leaf, bit<16> first, bit<8> child_bits,
                  bit<8> child_count, bit<8> run_length, bit<8> buckets, children_t usable,
                  bit<512> ports) {
        meta.multicast = {
            tier, pod, leaf, first, child_bits, child_count, run_length, buckets
        };
        alive = usable;
        child_ports = ports;
    }

    @name(".multicast_place")
    table place {
        actions = { locate; NoAction; }
        default_action = NoAction();
    }

    @name(".multicast_from_child")
    action came_from_child(bit<8> number) {
        from_child = CHILD_BIT(number);
    }

    @name(".multicast_arrivals")
    table arrivals {
        key = { standard.ingress_port : exact @name("port"); }
        actions = { came_from_child; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 256;
    }

    // The masks keep a job within its own slots, whatever its hosts write.
    @name(".multicast_admit")
    action admit(children_t children, bit<32> first_slot, bit<16> rank_mask, bit<8> window_bits) {
        in_job = children;
        slot = first_slot + ((bit<32>)(hdr.multicast.rank & rank_mask) << window_bits)
            + (hdr.multicast.round & ((32w1 << window_bits) - 1));
    }

    @name(".multicast_jobs")
    table jobs {
        key = { hdr.bier.job : exact @name("job"); }
        actions = { admit; @defaultonly NoAction; }
        const default_action = NoAction();
        counters = traffic;
        size = 4096;
    }

    action leave_out_dead_children() {
        for (children_t child = 1; child_ports != 0; child = child << 1) {
            if (dead & PORT_BIT(child_ports[7:0]) != 0) {
                alive = alive & ~child;
            }
            child_ports = child_ports >> 8;
        }
    }

    apply {
        place.apply();
        arrivals.apply();
        jobs.apply();
        bool is_feedback = hdr.multicast_feedback.isValid();
        if (meta.in_role != Role.SWITCH) {
            if (from_child & in_job == 0) {
                meta.drop_reason = DropReason.NOT_IN_JOB;
                return;
            }
            if (hdr.bier_detour.isValid()
                    || (!is_feedback && (bit<32>)hdr.bier.source != meta.in_peer)) {
                meta.drop_reason = DropReason.FORGED;
                return;
            }
        }
        if (hdr.bier.ttl <= 1) {
            meta.drop_reason = DropReason.TTL_EXPIRED;
            return;
        }
        hdr.bier.ttl = hdr.bier.ttl - 1;
        hdr.ethernet.destination = FABRIC_MAC;
        meta.is_flow = !is_feedback;
        hash(meta.flow_hash, HashAlgorithm.crc32, 32w0,
             { hdr.bier.job, hdr.bier.entropy, hdr.bier.source }, 64w1 << 32);
        dead_ports.read(dead, 0);
        if (dead != 0) {
            leave_out_dead_children();
        }

        multicast_members_t members;
        MulticastMembers.apply(hdr, meta, members);
        children_t to_source = child_above(meta.multicast, hdr.bier.source);
        if (meta.multicast.tier == TIER_LEAF) {  // a block may take in its own source
            members.children = members.children & ~to_source;
        }
        children_t children = (is_feedback ? to_source : members.children) & in_job;
        bool climbs = from_child != 0 && (members.elsewhere || to_source == 0);

        if (hdr.bier_detour.isValid()) {
            climbs = hdr.bier_detour.leg == DetourLeg.DOWN;
            if (climbs) {
                children = 0;
                hdr.bier_detour.leg = DetourLeg.UP;
            } else if (hdr.bier_detour.leg == DetourLeg.UP) {
                children = children & hdr.bier_detour.cut_off;
                hdr.bier_detour.leg = DetourLeg.DONE;
            }
        } else if (is_feedback && from_child != 0) {
            if (meta.in_role == Role.HOST) {
                MulticastWitness.apply(hdr, meta, members, from_child);
            }
            if (hdr.multicast.merge_tiers < meta.multicast.tier || in_job == 0) {
                hdr.multicast.merge_tiers = 0;
                climbs = to_source == 0;
            } else if (members.children & from_child == 0) {
                meta.drop_reason = DropReason.NOT_ADDRESSED;
            } else if (members.children != from_child) {  // a lone child needs no slot
                MulticastMerge.apply(hdr, meta, slot, from_child, members.children,
                                     members.children & in_job & alive);
            }
            if (meta.drop_reason != DropReason.NONE) {
                return;
            }
        }

        if (hdr.bier_detour.isValid()) {
            standard.priority = QUEUE_DETOUR;
        } else if (is_feedback) {
            standard.priority = QUEUE_CONTROL;
        }
        bool has_climbed = false;
        if (climbs) {
            MulticastUp.apply(hdr, meta, standard, dead, children != 0, has_climbed);
        }
        // With no way up, the members under this switch are still served.
        if (has_climbed) {
        } else if (children == 0) {
            meta.drop_reason = climbs ? DropReason.NO_ROUTE : DropReason.NO_MEMBER;
        } else {
            MulticastDown.apply(hdr, meta, standard, children, alive);
        }
    }
}

#endif
