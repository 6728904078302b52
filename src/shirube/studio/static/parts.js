// What several pages share. Text reaches the page only as text nodes: no markup is ever parsed.
import htm from "htm";
import { h } from "preact";
import { moment, relative } from "./format.js";
import { to } from "./route.js";

export const html = htm.bind(h);

const ICONS = {
  chat: "M4 6a2 2 0 0 1 2-2h12a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-7l-4 4v-4H6a2 2 0 0 1-2-2z",
  runs: "M4 6h9M8 12h9M13 18h7",
  approvals: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM8.5 12.3l2.5 2.5 4.5-5",
  users: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM5 20c.6-3 3.3-5 7-5s6.4 2 7 5",
  tool: "M8 7l-5 5 5 5M16 7l5 5-5 5",
  handoff: "M4 12h15M14 6l6 6-6 6",
  guardrail: "M12 3l7 3v6c0 4-3 7.5-7 9-4-1.5-7-5-7-9V6z",
  retry: "M19 12a7 7 0 1 1-2.5-5.4M17 3v4h-4",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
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

const TONES = {
  good: ["completed", "ok", "approved"],
  bad: ["failed", "error", "invalid", "blocked", "block", "denied"],
  wary: ["pending", "unknown", "redact", "retry", "fallback"],
  busy: ["running"],
};

export function Badge({ status }) {
  const tone = Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "";
  return html`<span class="badge ${tone}">${status}</span>`;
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
