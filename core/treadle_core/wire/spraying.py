"""How sprayed packets are recognised. `p4src/common/spraying.p4` explains each value."""

DSCP_SPRAYED = 35
DSCP_SPRAYED_CONTROL = 39
DSCP_TRIMMED = 43
DSCP_TRIMMED_AT_LAST_HOP = 47

TRIMMED_FRAME_BYTES = 60

UDP_PORT_SPRAY = 49150
SESSION_TRIMMING = 4
