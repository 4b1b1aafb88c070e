/* What the v1model architecture keeps for a packet. */
#pragma once

#include "basics.h"

/* v1model's standard metadata. A program masks each field to the width that it declared. The first
 * struct is carried through the queues, and the second is reset for egress. */
typedef struct {
    u64 ingress_global_timestamp;
    u32 instance_type, parser_error;
    u16 ingress_port, mcast_grp, egress_rid;
    u8 priority, checksum_error;
} tsw_carried_metadata;

typedef struct {
    u64 egress_global_timestamp, enq_timestamp;
    u32 packet_length, enq_qdepth, deq_timedelta, deq_qdepth;
    u16 egress_spec, egress_port;
    u8 qid;
} tsw_stage_metadata;

/* The state that is queued with a packet, besides the program's own headers and metadata. */
typedef struct {
    tsw_carried_metadata standard;
    u32 length;         /* BMv2's packet length, which only setValid and setInvalid change */
    u32 arrival_length; /* the length that counters and meters use */
    u32 truncate;
    u32 recirculate; /* a field list, or 0 */
} tsw_carried;

/* Operations that ingress or egress has requested. They take effect when it ends. */
typedef struct {
    u16 clone_session, clone_list;
    u16 resubmit, digest; /* the id of a field list and of a digest, or 0 if not requested */
    bool clone;
} tsw_requests;

/* A header, or a wide field of metadata. `size` leaves out a varbit's data, which follows it. */
typedef struct {
    u32 offset, size;
    u16 emissions; /* how many times the deparser emits it */
    bool has_varbit;
} tsw_part;
