/*
 * The probes of a bonded host, which sends one on each of its links every 5 ms. They have the form
 * of a switch's (liveness.p4), and the leaf returns each as its answer.
 *
 *   probe.hears_you   from the host: 0 if it gets no answers on this link, and has left it
 *   event.sequence    in the answer: 0 if the leaf has no live link to another switch
 *
 * The host's link is silent when no probe has come for BOND_SILENCE_NS, or the last one says that
 * no answers arrive. A link that has never carried a probe is not silent, so a host that sends
 * none loses nothing.
 */
#ifndef TREADLE_COMMON_BONDS_P4
#define TREADLE_COMMON_BONDS_P4

@noWarn("unused") const bit<32> BOND_SILENCE_NS = 30000000;

// The state of a host's link. Its lowest bit says whether it is silent.
@noWarn("unused") const bit<32> BOND_LINK_UNPROBED = 0;
const bit<32> BOND_LINK_SILENT = 1;
const bit<32> BOND_LINK_HEARD  = 2;

#endif
