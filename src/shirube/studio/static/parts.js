// What several pages share. Text reaches the page only as text nodes: no markup is ever parsed.
import htm from "htm";
import { h } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { moment, relative, toneOf } from "./format.js";
import { to } from "./route.js";

export const html = htm.bind(h);

const ICONS = {
  chat: "M4 6a2 2 0 0 1 2-2h12a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-7l-4 4v-4H6a2 2 0 0 1-2-2z",
  runs: "M4 6h9M8 12h9M13 18h7",
  approvals: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM8.5 12.3l2.5 2.5 4.5-5",
  users: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM5 20c.6-3 3.3-5 7-5s6.4 2 7 5",
  inbox: "M4 13l2.5-8h11l2.5 8v6H4zM4 13h5l1 2.5h4l1-2.5h5",
  knowledge: "M12 6.5C10 5 7 4.5 4 5v13c3-.5 6 0 8 1.5 2-1.5 5-2 8-1.5V5c-3-.5-6 0-8 1.5zv13",
  evals: "M9 4h6M10 4v6l-5 8a1.3 1.3 0 0 0 1 2h12a1.3 1.3 0 0 0 1-2l-5-8V4M7.5 15h9",
  guardrail: "M12 3l7 3v6c0 4-3 7.5-7 9-4-1.5-7-5-7-9V6z",
  keys: "M3 6h18v12H3zM7 10h.01M12 10h.01M17 10h.01M8 14h8",
  theme: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16zM12 4v16M12 9h7M12 15h7",
};

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

const PLACEHOLDER = /(\[[A-Z][A-Z0-9_]{0,23}_[a-z]{12}\])/;

/** Stored text, with its placeholders set apart. */
export const Text = ({ text }) =>
  text
    .split(PLACEHOLDER)
    .map((part, index) =>
      index % 2 ? html`<span class="masked" title="Masked personal data">${part}</span>` : part,
    );

export const Block = ({ text, code }) =>
  html`<pre class=${code ? "block code" : "block"} tabindex="0"><${Text} text=${text} /></pre>`;

export const Badge = ({ status }) => html`<span class="badge ${toneOf(status)}">${status}</span>`;

export const Rating = ({ score }) => html`<${Badge} status=${score > 0 ? "rated up" : "rated down"} />`;

const scrolled = new Map();

/** The part of a page that scrolls. Once it is `ready`, it is where it last was at this address. */
export function Scroller({ ready, children }) {
  const element = useRef();
  const address = Boolean(ready) && location.hash;
  useLayoutEffect(() => {
    if (address !== false) element.current.scrollTop = scrolled.get(address) ?? 0;
  }, [address]);
  const note = () => address === location.hash && scrolled.set(address, element.current.scrollTop);
  // A scroll is reported only at the next frame, by which time a link may have been followed.
  return html`
    <div class="scroller" ref=${element} onScroll=${note} onClickCapture=${note}>${children}</div>
  `;
}

export const When = ({ time }) => html`<time title=${moment(time)}>${relative(time)}</time>`;

export const UserLink = ({ id }) =>
  id ? html`<a href=${to("users", { id })}>${id}</a>` : html`<span class="faint">no user</span>`;

export const Empty = ({ icon, title, children }) => html`
  <div class="empty">
    ${icon && html`<${Icon} name=${icon} />`}
    <h2>${title}</h2>
    <p>${children}</p>
  </div>
`;

export const Problem = ({ error }) =>
  error && html`<p class="problem" role="alert"><${Text} text=${error.message ?? error} /></p>`;

/** Names and values. A row with no value is left out. */
export const Pairs = ({ rows, kind = "pairs" }) => html`
  <dl class=${kind}>
    ${rows
      .filter(([, value]) => value != null && value !== false && value !== "")
      .map(
        ([name, value]) =>
          html`<div>
            <dt>${name}</dt>
            <dd>${value}</dd>
          </div>`,
      )}
  </dl>
`;

/** For a list's `onKeyDown`: the arrow keys, or j and k, move between its `data-row` elements. */
export function moveBetweenRows(event) {
  const by = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  const rows = [...event.currentTarget.querySelectorAll("[data-row]")];
  if (!by || event.ctrlKey || event.metaKey || !rows.includes(event.target)) return;
  event.preventDefault();
  rows[rows.indexOf(event.target) + by]?.focus();
}
