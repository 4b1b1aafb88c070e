// The lists beside the map: alerts, flows and jobs.

import { classes, html } from "./dom.js";
import * as format from "./format.js";
import { choosing, isChosen } from "./selection.js";

const MOST_ROWS = 100;

export const flowTitle = (flow) =>
  flow.source ? `${flow.source} → ${flow.destination || "members"}` : "All ranks";

// A path's hops add up. A tree's lie side by side, so its slowest counts.
export function latencyOf(flow) {
  const known = flow.hops.map((hop) => hop.latency_ns).filter((ns) => ns !== null);
  if (!known.length) return null;
  return known.reduce((a, b) => (flow.destination ? a + b : Math.max(a, b)));
}

export const factsOf = (facts) =>
  Object.entries(facts).map(([name, value]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, format.typeset(value))),
  );

function row(selection, kind, key, look, ...children) {
  const pressed = String(isChosen(selection, kind, key));
  const attributes = {
    class: classes("row", look),
    "aria-pressed": pressed,
    ...choosing(kind, key),
  };
  return html("li", {}, html("button", attributes, children));
}

function section(title, note, items, draw, empty) {
  const more = items.length - MOST_ROWS;
  return [
    html("h2", {}, title, html("span", { class: "note" }, note)),
    html(
      "ul",
      {},
      items.slice(0, MOST_ROWS).map(draw),
      more > 0 && html("li", { class: "empty" }, `and ${format.number(more)} more`),
      !items.length && html("li", { class: "empty" }, empty),
    ),
  ];
}

export function findingList({ findings }, selection) {
  const draw = ({ key, kind, title, detail }, index) =>
    row(
      selection,
      "finding",
      key,
      "finding",
      html("span", { class: `pin ${kind}` }, index + 1),
      html("strong", {}, format.typeset(title)),
      html("span", { class: "note" }, format.typeset(detail)),
    );
  return section("Alerts", findings.length || "", findings, draw, "Nothing is wrong.");
}

export function flowList(scene, selection, focus) {
  const flows = (focus.flows ?? scene.flows).toSorted(
    (a, b) =>
      b.isolated - a.isolated ||
      format.naturally(flowTitle(a), flowTitle(b)) ||
      format.naturally(a.key, b.key),
  );
  const draw = (flow) => {
    const latency = latencyOf(flow);
    const figure =
      flow.rate_bps !== null
        ? format.rate(flow.rate_bps)
        : latency !== null && format.duration(latency);
    return row(
      selection,
      "flow",
      flow.key,
      "flow",
      html("strong", {}, flowTitle(flow)),
      html("span", { class: "note" }, flow.kind),
      flow.isolated && html("span", { class: "badge isolating" }, "isolated"),
      html("span", { class: "figure", title: flow.rate_bps === null && "Latency" }, figure),
    );
  };
  const isolated = flows.filter((flow) => flow.isolated).length;
  const note = `${isolated} of ${flows.length} isolated${focus.flows ? ", in the selection" : ""}`;
  return section("Flows", note, flows, draw, "No flow has been seen here.");
}

export function jobList({ jobs }, selection) {
  const draw = ({ name, hosts, trees, facts }) =>
    row(
      selection,
      "job",
      name,
      "job",
      html("strong", {}, name),
      html(
        "span",
        { class: "note" },
        `${format.count(hosts.length, "host")}, ${format.count(trees.length, "tree")}`,
      ),
      html(
        "span",
        { class: "figure" },
        format.typeset(facts["all-reduce"] ?? facts.iteration ?? ""),
      ),
    );
  return section("Jobs", jobs.length || "", jobs, draw, "No job is running.");
}
