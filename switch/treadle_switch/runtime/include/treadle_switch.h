/* The switch as a library, for a program such as the simulator (the "embedder") that supplies the
 * clock, the queues and the buffers.
 *
 *     frame -> tsw_ingress -> hooks.enqueue, for each copy -> the embedder's queues
 *     the embedder's queues -> tsw_egress -> hooks.transmit
 *
 * Python makes and programs each switch, and keeps it alive:
 *
 *     switch = treadle_switch.Switch(options)
 *     switch.load(json, p4info)
 *     switch.write(updates)
 *     library = build_library(..., include_dirs=[INCLUDE_DIR], flags=[str(runtime_library())])
 *     ffi.cast("tsw_switch *", switch.address)
 *
 * Nothing here takes a lock, and a hook must not call tsw_ingress or tsw_egress on its own switch.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TSW_PORTS 512
#define TSW_QUEUES 8
#define TSW_MAX_FRAME 65535     /* stored bytes; a virtual payload may add more */
#define TSW_MAX_EVENT_FRAME 150 /* 22 bytes of headers, and 128 of a dropped frame */

typedef struct tsw_switch tsw_switch;

typedef struct {
    const uint8_t *data;
    uint32_t size;
    /* Payload that is not stored: it counts in every length, but is never parsed. */
    uint32_t virtual_size;
    uint64_t tag;          /* for the embedder's use; every copy and clone inherits it */
} tsw_frame;

/* One copy of a packet, between ingress and egress. Copies share their bytes. */
typedef struct tsw_packet {
    struct tsw_packet *next; /* for the embedder to link its queues with */
    uint64_t tag;
    uint64_t enqueued_ns;
    uint32_t length;       /* of the frame as ingress left it, virtual payload included */
    uint32_t depth;        /* the embedder sets it on enqueueing, and P4 reads it as enq_qdepth */
    uint16_t port;         /* below TSW_PORTS */
    uint16_t arrival_port; /* where the original frame came in, for buffer accounting */
    uint8_t priority;      /* below the switch's number of queues */

    uint8_t flags; /* private from here on */
    uint16_t replica_id;
    struct tsw_body *body;
} tsw_packet;

typedef struct {
    void *context;
    /* Takes a copy, to be passed later to either tsw_egress or tsw_discard. */
    void (*enqueue)(void *context, tsw_packet *packet);
    /* Sends a frame, whose bytes are valid only during the call. */
    void (*transmit)(void *context, uint16_t port, const tsw_frame *frame);
    /* Optional. True lets a unicast packet skip the queue, which is much cheaper: egress runs
     * at once, with depths of zero, and transmit is called instead of enqueue. */
    bool (*is_idle)(void *context, uint16_t port, uint8_t priority);
} tsw_hooks;

typedef enum {
    TSW_EVENT_TICK = 1,
    TSW_EVENT_PORT_DOWN,
    TSW_EVENT_PORT_UP,
    TSW_EVENT_QUEUE_DROP,
    TSW_EVENT_PAUSE,
    TSW_EVENT_RESUME,
    TSW_EVENT_RECEIVE_DROP /* `sequence` counts the frames lost to a full receive buffer */
} tsw_event_kind;

typedef struct {
    tsw_event_kind kind;
    uint8_t queue;
    uint16_t port;
    uint32_t sequence;
    const tsw_packet *dropped; /* for TSW_EVENT_QUEUE_DROP, else NULL */
} tsw_event;

/* Replaces the switch's own queues, and with them its shaping and its event packets. */
void tsw_set_hooks(tsw_switch *sw, const tsw_hooks *hooks);

/* Runs the parser and ingress, with any resubmission. */
void tsw_ingress(tsw_switch *sw, uint16_t port, const tsw_frame *frame, uint64_t now_ns);

/* Runs egress and the deparser, and frees the packet. P4 reads `depth` as deq_qdepth. A clone is
 * enqueued, and a recirculated frame passes through ingress, before this returns.
 * Returns the length of the frame that was sent or recirculated, or 0 if egress dropped it. */
uint32_t tsw_egress(tsw_switch *sw, tsw_packet *packet, uint32_t depth, uint64_t now_ns);

/* A hint that about `frames` frames come next, to a switch that the processor's cache has lost. */
void tsw_prefetch(const tsw_switch *sw, uint32_t frames);

/* Call this for a packet whose queue has no room. If it returns true, P4 has asked for such a packet
 * to be deflected: its port and priority have changed, and it should be enqueued again. */
bool tsw_deflect(tsw_switch *sw, tsw_packet *packet);

/* Frees a packet without running egress, even after its switch is destroyed. */
void tsw_discard(tsw_packet *packet);

/* Sets a port's link state. Action selectors skip members whose watch port is down. Every port is
 * up at first. */
void tsw_set_port_state(tsw_switch *sw, uint16_t port, bool up);

/* Writes a v1model event packet for tsw_ingress, and returns its size. `enqueue` may call this. */
uint32_t tsw_event_frame(tsw_switch *sw, const tsw_event *event, uint8_t out[TSW_MAX_EVENT_FRAME]);

/* Starts or stops recording for Switch.take_trace(), in a switch made with Options(trace=True). */
void tsw_set_tracing(tsw_switch *sw, bool on);

/* When a chip's packet generator next has work, or UINT64_MAX. The control plane, a port that goes
 * down and a frame that recirculates can each bring it forward. */
uint64_t tsw_generator_due_ns(const tsw_switch *sw);

/* Runs ingress on the next generated packet of each application that is due by `now_ns`. */
void tsw_generate(tsw_switch *sw, uint64_t now_ns);
