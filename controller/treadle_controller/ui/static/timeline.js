// The strip at the bottom: what the hosts received and the deepest queue over time, and the clock.

import { byId, html, patch, svg } from "./dom.js";
import * as format from "./format.js";

export function drawTimeline(player, scene, isLive) {
  const { pulses, playing } = player;
  const x = (index) => (1000 * index) / Math.max(1, pulses.length - 1);
  const [rates, depths] = [1, 2].map((column) => pulses.map((pulse) => pulse[column]));
  const points = (values) => {
    const top = Math.max(1, ...values);
    return values.map((value, index) => `${x(index)} ${99 - (84 * value) / top}`).join("L");
  };
  const faults = pulses.map(([, , , hasFault], n) =>
    hasFault ? `M${x(n - 0.5)} 4H${x(n + 0.5)}` : "",
  );
  patch(
    byId("pulses"),
    svg("path", { class: "delivered", d: `M0 100L${points(rates)}V100z` }),
    svg("path", { class: "deepest", d: `M${points(depths)}` }),
    svg("path", { class: "faults", d: faults.join("") }),
  );
  patch(
    byId("peaks"),
    html(
      "span",
      {},
      html("i", { class: "load2" }),
      `To hosts, up to ${format.rate(Math.max(...rates))}`,
    ),
    html(
      "span",
      {},
      html("i", { class: "queued" }),
      `Queue, up to ${format.depth(Math.max(...depths), scene.queue_unit)}`,
    ),
  );
  Object.assign(byId("scrub"), { max: pulses.length - 1, value: player.index });
  patch(byId("play"), playing ? "Pause" : isLive ? "Go live" : "Play");
  patch(byId("mode"), isLive ? (playing ? "live" : "paused") : "replay");
  byId("mode").classList.toggle("live", isLive && playing);
  const clock = isLive
    ? new Date(scene.time_ns / 1e6).toLocaleTimeString("en-GB")
    : format.duration(scene.time_ns);
  patch(byId("clock"), clock);
}
