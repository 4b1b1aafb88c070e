// The strip under the map, which tells all about the selection, and the tip beside the pointer.

import { classes, html } from "./dom.js";
import * as format from "./format.js";
import { factsOf, flowTitle, latencyOf } from "./lists.js";
import { choosing } from "./selection.js";

const MOST_CARDS = 24;

export function detailOf(fabric, scene, selection, focus) {
  const cards = (wires) => wires.slice(0, MOST_CARDS).map((wire) => wireCard(fabric, scene, wire));
  const { item } = focus;
  const views = {
    flow: () => [
      flowTitle(item),
      flowNote(fabric, item),
      item.hops.slice(0, MOST_CARDS).map((hop) => wireCard(fabric, scene, hop.wire, hop)),
    ],
    job: () => [
      item.name,
      format.count(item.hosts.length, "host"),
      [html("dl", { class: "facts" }, factsOf(item.facts)), treeButtons(item, selection)],
    ],
    finding: () => [format.typeset(item.title), format.typeset(item.detail), cards(item.wires)],
    wire: () => [fabric.label(item), format.rate(fabric.wires[item].rate), cards([item, item ^ 1])],
    node: () => [
      item,
      format.count(focus.wires.length / 2, "link") +
        (scene.drained.includes(item) ? ", drained" : ""),
      cards(worstFirst(scene, focus.wires)),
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
  return kind === "node" && html("div", { class: "wire" }, html("strong", {}, key));
}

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

function treeButtons({ trees }, selection) {
  const button = (tree, text) =>
    html(
      "button",
      { "data-tree": tree ?? "", "aria-pressed": String(selection.tree === tree) },
      text,
    );
  return (
    trees.length > 0 &&
    html(
      "div",
      { class: "trees" },
      html("span", { class: "note" }, "Trees, by their roots"),
      button(undefined, "all"),
      [...trees.entries()]
        .sort(([, a], [, b]) => format.naturally(a.root, b.root))
        .map(([index, tree]) => button(index, tree.root)),
    )
  );
}

function wireCard(fabric, scene, wire, hop = {}) {
  const load = Math.round(scene.load[wire]),
    [depth, wait] = scene.queues[wire] ?? [];
  const queue =
    depth && `${format.depth(depth, scene.queue_unit)} queued, ${format.duration(wait)}`;
  const down = scene.down[wire >> 1];
  const lines = [
    ["note", `${load}% of ${format.rate(fabric.wires[wire].rate)}`],
    ["note", queue || "no queue"],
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
    html("progress", { max: 100, value: load, "aria-hidden": "true" }),
    lines.map(([look, text]) => text && html("span", { class: look }, text)),
  );
}
