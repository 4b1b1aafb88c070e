// Quantities, as the commands print them.

function scaled(value, units) {
  let power = 0;
  for (; value >= 999.5 && power < units.length - 1; power++) value /= 1000;
  return `${value < 999.5 ? Number(value.toPrecision(3)) : Math.round(value)} ${units[power]}`;
}

export const rate = (bps) => scaled(bps, ["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"]);
export const duration = (ns) => scaled(ns, ["ns", "µs", "ms", "s"]);
export const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;
export const number = (value) => Math.round(value).toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const depth = (value, unit) =>
  unit === "bytes" ? scaled(value, ["B", "kB", "MB", "GB"]) : count(value, "packet");

// The server's sentences suit a terminal.
export const typeset = (text) => text.replaceAll(" > ", " → ").replace(/(\d) us\b/g, "$1 µs");

export const naturally = new Intl.Collator("en", { numeric: true }).compare;
