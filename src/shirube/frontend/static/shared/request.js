// The card of a tool call that waits for somebody.

import { h } from "./dom.js";

/** `heading` says who is waited for, and `controls` are whatever this reader can do about it. */
export function requestCard({ tool, arguments: values }, t, heading, ...controls) {
  const rows = Object.entries(values).flatMap(([name, value]) => [
    h("dt", {}, t(`argument.${name}`) ?? inWords(name)),
    h(
      "dd",
      { class: "plain" },
      h("bdi", {}, typeof value === "string" ? value : JSON.stringify(value)),
    ),
  ]);
  const name = t(`tool.${tool}`) ?? inWords(tool);
  return h(
    "div",
    { class: "request", part: "request", role: "group", "aria-label": `${heading}: ${name}` },
    h("div", {}, h("small", {}, heading), h("b", {}, name)),
    rows.length && h("dl", {}, rows),
    ...controls,
  );
}

/** `refund_order` as "Refund order". */
export function inWords(name) {
  return name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
}
