// An answer with its citations: markers in the text, and the sources below it.

import { button, h } from "./dom.js";
import { externalLink, markdown } from "./markdown.js";

/** A marker opens its source's page. If the source has no address, it shows the passage. */
export function citedAnswer({ text, citations }, t) {
  const sources = new Map();
  for (const { marker, passage } of citations ?? []) {
    const number = /\d+/.exec(marker)[0];
    if (passage) sources.set(number, { passage, element: source(number, passage, t) });
  }
  const cite = (number) => {
    if (!sources.has(number)) return null;
    const { passage, element } = sources.get(number);
    const attributes = {
      class: "marker",
      "aria-label": t("source", { number, title: nameOf(passage, t) }),
    };
    if (hasPage(passage)) return externalLink(passage.url, attributes, number);
    const show = () => {
      element.open = true;
      element.firstChild.focus();
    };
    return button(number, show, attributes);
  };
  const list = [...sources.values()].map(({ element }) => element);
  return [
    markdown(text, list.length ? cite : null),
    list.length && h("div", { class: "sources" }, list),
  ];
}

function source(number, passage, t) {
  const label = [h("span", { class: "marker" }, number), h("bdi", {}, nameOf(passage, t))];
  if (hasPage(passage)) return externalLink(passage.url, {}, label);
  return h(
    "details",
    {},
    h("summary", {}, label),
    h("p", { class: "plain", dir: "auto" }, passage.text || t("restricted")),
  );
}

function hasPage({ url }) {
  return /^(https?:\/\/|\/)/i.test(url ?? "");
}

function nameOf({ title, source, heading, page }, t) {
  return [...new Set([title || source, heading, page && t("page", { page })])]
    .filter(Boolean)
    .join(" · ");
}
