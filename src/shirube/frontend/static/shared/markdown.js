// A model's Markdown as elements. It can neither run script nor make the browser fetch anything.

import marked from "../vendor/marked.umd.js";
import DOMPurify from "../vendor/purify.min.js";
import { h } from "./dom.js";

const escaped = (text) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);

const parser = new marked.Marked({
  breaks: true,
  renderer: {
    html: ({ text }) => escaped(text),
    // An image's address could carry the conversation to another site, with no click.
    image: ({ href, text }) => `<a href="${escaped(href)}">${escaped(text || href)}</a>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const SAFE_LINK = /^(https?:|mailto:|tel:)/i;
const ALLOWED = {
  ALLOWED_TAGS:
    "p br hr a em strong del code pre blockquote ul ol li h1 h2 h3 h4 h5 h6 table thead tbody tr th td".split(
      " ",
    ),
  ALLOWED_ATTR: ["href", "start", "align"],
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

/** `cite(number)` gives the element that stands for a marker such as `[1]`, if there is one. */
export function markdown(text, cite) {
  const root = h("div", { class: "markdown" });
  try {
    root.append(DOMPurify.sanitize(parser.parse(text), ALLOWED));
  } catch {
    // The parser's stack overflows on text that is nested thousands deep.
    root.append(h("p", { class: "plain" }, text));
  }
  for (const link of root.querySelectorAll("a")) {
    const href = link.getAttribute("href") ?? "";
    link.replaceWith(
      ...(SAFE_LINK.test(href)
        ? [externalLink(href, { title: href }, ...link.childNodes)]
        : link.childNodes),
    );
  }
  for (const block of root.children) block.dir = block.matches("pre") ? "ltr" : "auto";
  // These scroll sideways, which a keyboard can do only where it can focus.
  for (const wide of root.querySelectorAll("pre, table")) wide.tabIndex = 0;
  if (cite) replaceMarkers(root, cite);
  return root;
}

export function externalLink(href, attributes, ...children) {
  return h("a", { href, target: "_blank", rel: "noopener noreferrer", ...attributes }, ...children);
}

function replaceMarkers(element, cite) {
  for (const node of [...element.childNodes]) {
    if (node instanceof Text) {
      const parts = node.data.split(/(\[\d+(?:, ?\d+)*\])/);
      node.replaceWith(
        ...parts.flatMap((part, index) => {
          const numbers = index % 2 ? part.match(/\d+/g) : null;
          return numbers ? numbers.map((number) => cite(number) ?? `[${number}]`) : part;
        }),
      );
    } else if (!node.matches("a, code")) replaceMarkers(node, cite);
  }
}
