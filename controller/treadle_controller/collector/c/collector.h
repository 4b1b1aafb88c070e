/* Reads Telemetry Report v2.0 into tables of a fixed size. Any thread may call any function. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define COLLECTOR_STACK_BYTES 384
#define COLLECTOR_PATHS 4096
#define COLLECTOR_FLOWS 16384
#define COLLECTOR_SIGHTINGS 32768
#define COLLECTOR_SOURCE_FIELDS 16

enum flow_kind { FLOW_OTHER, FLOW_IP, FLOW_MULTICAST, FLOW_AGGREGATION, FLOW_IPV6 };

/* Why a well-formed report, or a part of it, is not shown. docs/telemetry.md explains each. */
enum unshown {
    SHOWN,
    UNSHOWN_REPORT_VERSION,
    UNSHOWN_REPORT_TYPE,
    UNSHOWN_NO_PACKET,
    UNSHOWN_NOT_IP,
    UNSHOWN_CUT_SHORT,
    UNSHOWN_UNMARKED_INT,
    UNSHOWN_UNKNOWN_INT_HEADER,
    UNSHOWN_BAD_STACK,
    UNSHOWN_SOURCE_ONLY_METADATA,
    UNSHOWN_LONG_STACK,
    UNSHOWN_NO_NODE_IDS,
    UNSHOWN_NO_QUEUE,
    UNSHOWN_DROP_CODE,
    COLLECTOR_REASONS
};

/* Metadata that only an INT source adds, when this bit of its domain's instruction is set. */
struct source_field {
    uint16_t domain, instruction, words;
};

/* What INT leaves to each network to choose, for switches that do not run Treadle's program. */
struct int_settings {
    uint64_t dscps;        /* a bit for each value that marks INT */
    uint64_t probe_marker; /* 0: none */
    uint16_t udp_port, source_field_count;
    struct source_field source_fields[COLLECTOR_SOURCE_FIELDS];
};

/* A job's flow has the job as its destination, and a multicast flow an endpoint id as its source.
 * An IPv6 flow has a digest of its addresses in those two, and the record has them in full. Any
 * other frame has its EtherType as its source. Keys are compared as bytes: add no padding. */
struct flow_key {
    uint32_t source, destination;
    uint16_t source_port, destination_port;
    uint8_t kind, protocol;
    uint16_t scope; /* see scopes.h */
};

struct mac_scope {
    uint64_t mac;
    uint16_t scope;
};

/* The reporting switch's own metadata for the packet. */
struct hop {
    uint64_t ingress_time;
    uint32_t node, latency, depth;
    uint16_t ingress_port, egress_port;
    uint16_t metadata_bits; /* which of these the report had */
    uint16_t known_bits;    /* less those that are all ones, which the switch could not supply */
    uint8_t queue;
};

/* The INT (in-band network telemetry) stack: the hops before the last, in wire format. */
struct stack {
    uint16_t instructions, domain_instructions;
    uint16_t hop_bytes, bytes;
    bool complete;
    uint8_t data[COLLECTOR_STACK_BYTES];
};

struct path {
    struct flow_key flow;
    uint64_t number;
    struct hop last;
    struct stack stack;
    uint8_t ipv6[32];
};

struct flow {
    struct path path; /* the latest; its start is the key */
    uint64_t seen_ns;
    uint64_t stack_latency;
    uint64_t route; /* a hash of the nodes and ports, or 0 before the first whole path */
    uint32_t route_changes;
};

enum sighting_kind { SEEN_QUEUED, SEEN_DROPPED, SEEN_LEAVING, SEEN_ABSORBED };

/* A sighting sums a flow's reports from one switch port. `detail` is a queue or a drop reason. */
struct sighting_key {
    struct flow_key flow;
    uint32_t node;
    uint16_t port;
    uint8_t kind, detail;
};

struct sighting {
    struct sighting_key key;
    struct hop latest;
    uint64_t seen_ns, depth_sum, latency_sum;
    uint32_t count, peak_depth;
    uint32_t timed; /* how many of the reports had a latency */
    uint8_t ipv6[32];
};

struct collector_counts {
    uint64_t received, flow, queue, drop, paths, lost, malformed, evicted;
    uint64_t unshown[COLLECTOR_REASONS];
};

struct collector;

struct collector *collector_new(uint64_t seed);
void collector_free(struct collector *collector);
void collector_configure(struct collector *collector, const struct int_settings *settings);
/* Copies `scopes`, which are in rising order of `mac`. False means that memory ran out. */
bool collector_set_scopes(struct collector *collector, const struct mac_scope *scopes,
                          uint32_t count);

/* Takes a report's UDP payload or, if `framed`, its whole Ethernet frame. */
void collector_take(struct collector *collector, const uint8_t *data, uint32_t size, bool framed,
                    uint64_t now_ns);

/* Waits for datagrams, and takes a batch of them at the monotonic clock's time. Returns how many,
 * or -1 with errno set. */
int collector_receive(struct collector *collector, int fd, bool framed);

struct collector_counts collector_counts(struct collector *collector);

/* Each copies to `out`, which has room for a whole table, and returns how many it copied. */
uint32_t collector_paths(struct collector *collector, uint64_t after, struct path *out);
/* These two forget what has not been seen since `since_ns`. */
uint32_t collector_flows(struct collector *collector, uint64_t since_ns, struct flow *out);
uint32_t collector_branches(struct collector *collector, uint64_t since_ns, struct sighting *out);
/* The samples of queues and drops. This forgets them all. */
uint32_t collector_samples(struct collector *collector, struct sighting *out);
