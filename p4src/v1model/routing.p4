/*
 * Routing with weighted ECMP (equal-cost multipath) and local repair. The destination is the
 * packet's locator (../common/locators.p4) if it has one, and otherwise its IPv4 address.
 *
 *   destination --routes--> a host's port
 *                       \-> a group --+
 *   path hash ------------> a bucket -+--next_hops--> a port and its backup
 *
 * A next hop's weight is its number of buckets. The backup is another equal-cost port or, where
 * there is none, a detour through a neighbour that has a different path. That neighbour sees that
 * the packet is about to go back where it came from, and takes its own backup.
 *
 * A bonded host, or a prefix that several routers lead to, has one locator at several leaves. If
 * its port here is dead, or silent (bonds.p4), the packet gets the locator of a standby: the host's
 * other NIC, or another router. Each standby is one port, and has no standby itself, so this
 * happens only once.
 */
#ifndef TREADLE_ROUTING_P4
#define TREADLE_ROUTING_P4

#include "bonds.p4"
#include "liveness.p4"
#include "packet.p4"

// A sprayed flow varies the low byte of its entropy: see ../common/spraying.p4.
control FlowHash(in headers_t hdr, inout metadata_t meta) {
    apply {
        if (hdr.ipv4.isValid()) {
            hash(meta.path_hash, HashAlgorithm.crc32, 32w0,
                 { hdr.ipv4.source, hdr.ipv4.destination, meta.entropy }, 64w1 << 32);
        } else {
            hash(meta.path_hash, HashAlgorithm.crc32, 32w0,
                 { hdr.ipv6.source, hdr.ipv6.destination, meta.entropy }, 64w1 << 32);
        }
        meta.flow_hash = meta.path_hash;
        if (hdr.ipv4.isValid() && IS_SPRAYED(hdr.ipv4)) {
            hash(meta.flow_hash, HashAlgorithm.crc32, 32w0,
                 { hdr.ipv4.source, hdr.ipv4.destination, meta.entropy[15:8] }, 64w1 << 32);
        }
        meta.is_flow = true;
    }
}

control Standbys(inout headers_t hdr, in standard_metadata_t standard, in port_set_t dead,
                 out bool is_diverted) {
    port_t    usual_port = 0;
    locator_t standby = 0;

    @name(".stand_by")
    action stand_by(port_t port, locator_t locator) {
        usual_port = port;
        standby = locator;
    }

    @name(".standbys")
    table standbys {
        key = { hdr.ethernet.destination[31:0] : exact @name("destination"); }
        actions = { stand_by; @defaultonly NoAction; }
        const default_action = NoAction();
        size = 1024;
    }

    apply {
        is_diverted = false;
        if (HAS_LOCATOR(hdr)) {
            bool is_silent;
            SilentBonds.apply(hdr, standard, is_silent);
            if (is_silent || dead != 0) {
                if (standbys.apply().hit && (is_silent || dead & PORT_BIT(usual_port) != 0)) {
                    hdr.ethernet.destination = LOCATOR_TAG ++ standby;
                    is_diverted = true;
                }
            }
        }
    }
}

control Routing(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard,
                out bool last_hop) {
    @name(".route_traffic") direct_counter(CounterType.packets_and_bytes) traffic;

    locator_t destination;
    bit<48> group = 0;
    bit<8>  bucket = 0;
    node_t  next_node = 0;
    port_t  backup_port = 0;
    bool    backup_detours = false;

    @name(".to_host")
    action to_host(port_t port, mac_t mac) {
        standard.egress_spec = port;
        hdr.ethernet.destination = mac;
        last_hop = true;
    }

    // Each switch multiplies the hash by its own salt, so that successive tiers choose
    // independently. Salting the CRC's input would not do that, because CRC is linear.
    @name(".to_group")
    action to_group(bit<48> id, bit<8> buckets) {
        bit<32> mixed = (meta.path_hash ^ meta.flowlet) * meta.hash_salt;
        group = id;
        bucket = (bit<8>)(((mixed >> 16) * (bit<32>)buckets) >> 16);
    }

    @name(".unreachable")
    action unreachable() {
        meta.drop_reason = DropReason.NO_ROUTE;
    }

    @name(".routes")
    table routes {
        key = { destination : lpm @name("destination"); }
        actions = { to_host; to_group; unreachable; }
        const default_action = unreachable();
        counters = traffic;
        size = 16384;
    }

    @name(".to_switch")
    action to_switch(port_t port, node_t node, port_t backup, bit<1> detours) {
        standard.egress_spec = port;
        next_node = node;
        backup_port = backup;
        backup_detours = detours == 1;
    }

    @name(".next_hops")
    table next_hops {
        key = {
            group  : exact @name("group");
            bucket : exact @name("bucket");
        }
        actions = { to_switch; @defaultonly unreachable; }
        const default_action = unreachable();
        size = 16384;
    }

    apply {
        last_hop = false;
        if (hdr.ipv4.isValid()) {
            hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
        } else {
            hdr.ipv6.ttl = hdr.ipv6.ttl - 1;
        }
        port_set_t dead;
        dead_ports.read(dead, 0);
        bool is_diverted;
        Standbys.apply(hdr, standard, dead, is_diverted);
        destination = HAS_LOCATOR(hdr) ? hdr.ethernet.destination[31:0] : hdr.ipv4.destination;
        bool detoured = meta.in_role == Role.SWITCH
            && (is_diverted || hdr.ethernet.source == DETOUR_MAC);

        switch (routes.apply().action_run) {
            to_group: {
                next_hops.apply();
                bool turns_back = meta.in_role == Role.SWITCH && meta.in_peer == next_node
                    && !is_diverted;
                // Use the backup if the next hop is the switch that sent the packet, or its port is
                // dead. A packet may not take a second detour. A dead port is better than none,
                // since its probes may only be late.
                if (turns_back || (dead != 0 && dead & PORT_BIT(standard.egress_spec) != 0)) {
                    if (backup_port != 0 && (turns_back || dead & PORT_BIT(backup_port) == 0)
                            && !(backup_detours && (detoured || turns_back))) {
                        standard.egress_spec = backup_port;
                        detoured = detoured || backup_detours;
                    } else if (turns_back) {
                        meta.drop_reason = DropReason.NO_ROUTE;
                    }
                }
            }
        }

        hdr.ethernet.source = detoured && !last_hop ? DETOUR_MAC : FABRIC_MAC;
        if (detoured) {
            standard.priority = QUEUE_DETOUR;
        }
    }
}

#endif
