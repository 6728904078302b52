// The shortcuts that work on every page, and the sheet that lists them all.
import { useLayoutEffect, useRef } from "preact/hooks";
import { Icon, html } from "./parts.js";
import { go } from "./route.js";

const KEYS = [
  [["1", "…", "7"], "Go to a page, in the order of the menu"],
  [["/"], "Go to the message, the filters or the search"],
  [["j", "k"], "Move down and up a list or a waterfall"],
  [["Enter"], "Open a row, or send a message"],
  [["Shift", "Enter"], "Start a new line in a message"],
  [["Esc"], "Stop the answer in Chat, or leave a field"],
  [["?"], "Show this list"],
];

export function Shortcuts({ pages }) {
  const sheet = useRef();
  const show = () => sheet.current.showModal();
  const focus = (selector) => () => document.querySelector(selector)?.focus();
  const actions = {
    ...Object.fromEntries(pages.map((page, index) => [index + 1, () => go(page)])),
    "/": focus("[data-slash]"),
    j: focus("[data-row]:not([tabindex='-1'])"),
    "?": show,
  };
  function onKeyDown(event) {
    const { key } = event;
    const [target] = event.composedPath(); // It may be within the chat or the inbox.
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
    if (target.closest("dialog")) return;
    if (target.matches("input:not([type=checkbox]), textarea, select")) {
      if (key === "Escape") target.blur();
    } else if (key in actions) {
      event.preventDefault();
      actions[key]();
    }
  }
  useLayoutEffect(() => {
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
  return html`
    <button class="quiet keys" onClick=${show}><${Icon} name="keys" />Shortcuts</button>
    <dialog ref=${sheet} aria-labelledby="shortcuts">
      <h2 id="shortcuts">Shortcuts</h2>
      <dl class="shortcuts">
        ${KEYS.map(
          ([keys, effect]) => html`
            <dt>${keys.map((key) => html`<kbd>${key}</kbd>`)}</dt>
            <dd>${effect}</dd>
          `,
        )}
      </dl>
      <footer><button onClick=${() => sheet.current.close()}>Close</button></footer>
    </dialog>
  `;
}
