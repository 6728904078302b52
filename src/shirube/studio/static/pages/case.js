// "Save as a case": a conversation as an eval case, to read before it is written.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction, useData } from "../api.js";
import { Block, Problem, html } from "../parts.js";

export function SaveCase({ user_id, session_id, kind }) {
  const [open, setOpen] = useState(false);
  const conversation = { user_id: user_id || null, session_id };
  return html`
    <button class=${kind} onClick=${() => setOpen(true)}>Save as a case</button>
    ${open && html`<${Dialog} conversation=${conversation} onClose=${() => setOpen(false)} />`}
  `;
}

function Dialog({ conversation, onClose }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const [name, setName] = useState("");
  const preview = useData("evals/case", { ...conversation, name: name.trim() });
  const [{ data: saved, error, busy }, save] = useAction("evals/case");
  function submit(event) {
    event.preventDefault();
    save({ ...conversation, name: name.trim() || null });
  }
  return html`
    <dialog ref=${dialog} class="wide" aria-label="Save as a case" onClose=${onClose}>
      <form class="stack" onSubmit=${submit}>
        <h2>Save as a case</h2>
        <p class="faint">
          It expects the calls that were made. Detected personal data is replaced with made-up
          values, but names and street addresses are not, so read it first.
        </p>
        <input
          aria-label="The case's name"
          placeholder=${preview.data?.name ?? "Name"}
          disabled=${Boolean(saved)}
          onInput=${({ target }) => setName(target.value)}
        />
        ${preview.data && html`<${Block} code text=${preview.data.yaml} />`}
        <${Problem} error=${error ?? preview.error} />
        ${saved && html`<p role="status">Saved as <code>${saved.path}</code>.</p>`}
        <footer>
          <button type="button" onClick=${() => dialog.current.close()}>
            ${saved ? "Close" : "Cancel"}
          </button>
          ${!saved && html`<button class="primary" disabled=${busy || !preview.data}>Save</button>`}
        </footer>
      </form>
    </dialog>
  `;
}
