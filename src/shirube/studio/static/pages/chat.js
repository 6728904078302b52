// Try the agent as any user.
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { useData } from "../api.js";
import { decide, load, open, send, update, useChat } from "../conversation.js";
import { counted, dollars, duration, indented } from "../format.js";
import { Badge, Block, Empty, Icon, Problem, Text, html } from "../parts.js";
import { to } from "../route.js";
import { Request } from "./approvals.js";

export function Chat({ overview }) {
  if (overview.agent) return html`<${Conversation} agent=${overview.agent} />`;
  return html`
    <header class="top"><h1>Chat</h1></header>
    <${Empty} icon="chat" title="No agent to talk to">
      This studio only inspects a store. To chat, start it with
      <code>shirube studio agent.py</code>.
    <//>
  `;
}

function Conversation({ agent }) {
  const chat = useChat();
  const scroller = useRef();
  const following = useRef(true);
  useEffect(() => void load(), []);
  useLayoutEffect(() => {
    if (following.current) scroller.current.scrollTop = scroller.current.scrollHeight;
  });
  const onScroll = ({ target }) => {
    following.current = target.scrollHeight - target.scrollTop - target.clientHeight < 60;
  };
  const onSend = (prompt) => {
    following.current = true;
    send(prompt);
  };
  const onDecide = (...decision) => {
    following.current = true;
    decide(...decision);
  };
  return html`
    <header class="top">
      <h1>Chat</h1>
      <${Identity} chat=${chat} />
    </header>
    <div class="scroller" ref=${scroller} onScroll=${onScroll}>
      <div class="transcript" role="log" aria-label="Conversation" aria-busy=${chat.busy}>
        ${
          chat.earlier > 0 &&
          html`<p class="aside">${counted(chat.earlier, "earlier message")} not shown</p>`
        }
        ${
          !chat.items.length &&
          !chat.error &&
          html`
            <${Empty} icon="chat" title="Say something to ${agent}">
              Tools, handoffs and guardrails appear as they happen. These are real runs: tools act,
              and models are paid for.
            <//>
          `
        }
        ${chat.items.map((item) => html`<${ITEMS[item.kind]} key=${item} ...${item} />`)}
        ${chat.pending.map(
          (request) => html`
            <${Request}
              key=${request.id}
              request=${request}
              busy=${chat.busy}
              onDecide=${onDecide}
            />
          `,
        )}
        ${chat.busy && html`<div class="working" role="status" aria-label="Working" />`}
        <${Problem} error=${chat.error} />
      </div>
    </div>
    <${Composer} chat=${chat} agent=${agent} onSend=${onSend} />
  `;
}

function Identity({ chat }) {
  const { data } = useData("users");
  const sessions = [...new Set([chat.session, ...chat.sessions])];
  return html`
    <label class="inline">
      User
      <input
        defaultValue=${chat.user}
        list="users"
        placeholder="No user"
        disabled=${chat.busy}
        onChange=${({ target }) => open(target.value.trim())}
      />
    </label>
    <datalist id="users">${data?.users?.map((id) => html`<option value=${id} />`)}</datalist>
    <label class="inline">
      Session
      <select
        value=${chat.session}
        disabled=${chat.busy}
        onChange=${({ target }) => open(chat.user, target.value)}
      >
        ${sessions.map((id) => html`<option key=${id} value=${id}>${id}</option>`)}
      </select>
    </label>
    <button disabled=${chat.busy} onClick=${() => open(chat.user)}>New session</button>
  `;
}

function Composer({ chat, agent, onSend }) {
  const field = useRef();
  useEffect(() => field.current.focus(), []);
  // Send, Stop, Approve and Deny all leave the page when pressed, and would take the focus along.
  useEffect(() => {
    if (document.activeElement.matches("body, :disabled")) field.current.focus();
  }, [chat.busy]);
  function submit(event) {
    event.preventDefault();
    if (chat.draft.trim() && !chat.busy) onSend(chat.draft);
  }
  function onKeyDown(event) {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
    if (event.key === "Escape" && chat.stop) {
      event.stopPropagation();
      chat.stop();
    }
  }
  return html`
    <form class="composer" onSubmit=${submit}>
      <textarea
        ref=${field}
        rows="1"
        data-slash
        aria-label="Message"
        placeholder="Message ${agent}"
        value=${chat.draft}
        onInput=${({ target }) => update({ draft: target.value })}
        onKeyDown=${onKeyDown}
      />
      ${
        chat.stop
          ? html`
              <button key="stop" type="button" aria-label="Stop" onClick=${chat.stop}>
                <${Icon} name="stop" />
              </button>
            `
          : html`
              <button class="primary" aria-label="Send" disabled=${chat.busy || !chat.draft.trim()}>
                <${Icon} name="send" />
              </button>
            `
      }
    </form>
  `;
}

const Note = ({ icon, children }) =>
  html`<p class="note"><${Icon} name=${icon} /><span>${children}</span></p>`;

const ITEMS = {
  user: ({ text }) => html`<p class="said"><${Text} text=${text} /></p>`,
  answer: ({ agent, text }) => html`
    <div class="answer">
      <b>${agent}</b>
      <p><${Text} text=${text} /></p>
    </div>
  `,
  tool: (call) => html`
    <details class="call">
      <summary>
        <${Icon} name="tool" /><code>${call.name}</code>
        <span class="clip faint"><${Text} text=${call.arguments ?? ""} /></span>
        <${Badge} status=${call.status === "pending" ? "deferred" : call.status} />
      </summary>
      <h3>Arguments</h3>
      <${Block} code text=${indented(call.arguments ?? "")} />
      ${
        call.result != null &&
        html`<h3>Result</h3>
          <${Block} code text=${indented(call.result)} />`
      }
    </details>
  `,
  handoff: ({ from_agent, to_agent }) =>
    html`<${Note} icon="handoff"><b>${from_agent}</b> handed off to <b>${to_agent}</b><//>`,
  guardrail: ({ name, stage, action, reason }) => html`
    <${Note} icon="guardrail">
      <b>${name}</b> ${action === "block" ? "blocked" : "redacted"}${" "}
      ${stage === "tool" ? "a tool's data" : `the ${stage}`}.${reason && ` ${reason}`}
    <//>
  `,
  retry: ({ text }) =>
    html`<${Note} icon="retry">The answer was started again (${text.replaceAll("_", " ")}).<//>`,
  decision: ({ text }) => html`<${Note} icon="approvals">${text}<//>`,
  end: ({ result, error, stopped, run_id }) => html`
    <${Problem} error=${error} />
    <p class="receipt">
      ${stopped && html`<span>Stopped</span>`}
      ${
        result &&
        [
          counted(result.turns, "turn"),
          counted(result.usage.total_tokens, "token"),
          result.cost_usd != null && dollars(result.cost_usd),
          duration(result.duration_ms),
        ].map((figure) => figure && html`<span>${figure}</span>`)
      }
      ${run_id && html`<a href=${to("run", { id: run_id })}>Open run</a>`}
    </p>
  `,
};
