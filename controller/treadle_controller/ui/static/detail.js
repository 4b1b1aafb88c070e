// The detail panel under the map, which describes the selection, and the tooltip.

import { classes, html } from "./dom.js";
import * as format from "./format.js";
import { jobSize, rankList, treeButtons } from "./jobs.js";
import { factsOf, flowTitle, latencyOf, noteInWords, stateBadge, switchNotes } from "./lists.js";
import { choosing } from "./selection.js";

const MOST_CARDS = 24;

export function detailOf(fabric, scene, selection, focus) {
  const cards = (wires) => firstOf(wires, (wire) => wireCard(fabric, scene, wire));
  const notes = Map.groupBy(switchNotes(scene), (note) => note.switch);
  const switchCards = (names) => firstOf(names, (name) => switchCard(name, notes.get(name)));
  const { item } = focus;
  const views = {
    flow: () => [
      flowTitle(item),
      flowNote(fabric, item),
      firstOf(item.hops, (hop) => wireCard(fabric, scene, hop.wire, hop)),
    ],
    job: () => [
      item.name,
      jobSize(item),
      [
        html("dl", { class: "facts" }, factsOf(item.facts)),
        rankList(item),
        treeButtons(item, selection),
      ],
    ],
    finding: () => [
      format.typeset(item.title),
      format.typeset(item.detail),
      [switchCards(item.switches), cards(item.wires)],
    ],
    nic: () => [item, `a NIC of ${focus.nodes[0]}`, cards(focus.wires)],
    wire: () => [fabric.label(item), format.rate(fabric.wires[item].rate), cards([item, item ^ 1])],
    node: () => [
      item,
      format.count(focus.wires.length / 2, "link"),
      [switchCards(notes.has(item) ? [item] : []), cards(worstFirst(scene, focus.wires))],
    ],
  };
  const [title, note, body] = !selection
    ? [
        "Busiest links",
        "Select a link, switch, flow, job or alert for more.",
        cards(worstFirst(scene, [...fabric.wires.keys()])),
      ]
    : item === undefined
      ? [
          `This ${selection.kind === "finding" ? "alert" : selection.kind} is not there at this moment`,
          "",
          [],
        ]
      : views[selection.kind]();
  return [
    html(
      "div",
      { class: "heading" },
      html("h2", {}, title, html("span", { class: "note" }, note)),
      selection && html("button", { id: "clear", title: "Escape" }, "Clear"),
    ),
    html("div", { class: "cards" }, body),
  ];
}

export function tipOf(fabric, scene, { kind, key }) {
  if (kind === "wire") return wireCard(fabric, scene, Number(key));
  const notes = switchNotes(scene).filter((note) => note.switch === key);
  return kind === "node" && switchCard(key, notes);
}

const firstOf = (items, draw) => [
  items.slice(0, MOST_CARDS).map(draw),
  items.length > MOST_CARDS && html("p", { class: "more note" }, format.more(items, MOST_CARDS)),
];

const switchCard = (name, notes = []) =>
  html(
    "div",
    { class: "node" },
    html("strong", {}, name),
    notes.map((note) => html("p", { class: "note" }, stateBadge(note), " ", noteInWords(note))),
  );

function worstFirst(scene, wires) {
  const broken = (wire) => wire in scene.loss || wire >> 1 in scene.down;
  const depth = (wire) => scene.queues[wire]?.[0] ?? 0;
  return wires.toSorted(
    (a, b) => broken(b) - broken(a) || depth(b) - depth(a) || scene.load[b] - scene.load[a],
  );
}

function flowNote(fabric, flow) {
  const wires = flow.hops.map((hop) => fabric.wires[hop.wire]);
  const hasGap = flow.destination && wires.some((wire, n) => n && wire.from !== wires[n - 1].to);
  const latency = latencyOf(flow);
  return [
    flow.kind,
    flow.rate_bps !== null && format.rate(flow.rate_bps),
    latency !== null && `${format.duration(latency)} in switches`,
    hasGap && "a part of its path has not been reported",
  ]
    .filter(Boolean)
    .join(" · ");
}

function wireCard(fabric, scene, wire, hop = {}) {
  const load = Math.round(scene.load[wire]),
    [depth, wait] = scene.queues[wire] ?? [];
  const waited = depth && (wait === null ? "unknown wait" : format.duration(wait));
  const queue = depth && `${format.depth(depth, scene.queue_unit)} queued, ${waited}`;
  const down = scene.down[wire >> 1],
    isKnown = !scene.unknown_load.has(wire),
    rate = format.rate(fabric.wires[wire].rate);
  const lines = [
    ["note", isKnown ? `${load}% of ${rate}` : `unknown load on ${rate}`],
    ["note", queue || (isKnown && !scene.unlisted_queues && "no queue")],
    ["note", !down && !(wire in scene.loss) && scene.unknown_loss.has(wire) && "unknown loss"],
    ["note", hop.latency_ns > 0 && `this flow waited ${format.duration(hop.latency_ns)}`],
    ["isolating", hop.isolated && "isolated here"],
    ["broken", down && `out of use: ${down}`],
    ["broken", !down && wire in scene.loss && `loses ${format.percent(scene.loss[wire])}`],
    ["broken", wire in scene.drops && `dropped ${format.count(scene.drops[wire], "packet")}`],
    ["queued", wire in scene.paused && `paused ${format.percent(scene.paused[wire])} of the time`],
    [
      "queued",
      wire in scene.pauses_per_s && `${format.count(scene.pauses_per_s[wire], "pause")} a second`,
    ],
  ];
  return html(
    "button",
    { class: classes("wire", hop.isolated && "isolated"), ...choosing("wire", wire) },
    html("strong", {}, fabric.label(wire)),
    isKnown && html("progress", { max: 100, value: load, "aria-hidden": "true" }),
    lines.map(([look, text]) => text && html("span", { class: look }, text)),
  );
}
