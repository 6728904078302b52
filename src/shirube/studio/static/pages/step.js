// One step of a run. For a model call, that includes all that the model was sent.
import { useState } from "preact/hooks";
import { useData } from "../api.js";
import { count, counted, dollars, duration, indented } from "../format.js";
import { Block, Pairs, Problem, Text, html } from "../parts.js";

const LATEST_MESSAGES = 8;
const TITLES = {
  route: "Choose a model",
  "history.trim": "Trim the history",
  "history.summarize": "Summarise the history",
  "knowledge.search": "Search knowledge",
  "tools.search": "Search the tools",
  "mcp.skipped": "MCP server skipped",
  "memory.search": "Search memory",
  "memory.add": "Save to memory",
  "graph.read": "Read the graph",
  "graph.queue": "Queue for the graph",
};
// Shown in other ways, or of use only to the runtime.
const UNLISTED = new Set(
  `messages setup sent arguments result tool model stream response_id response_model call_id
  input_tokens output_tokens attempt fallback finish provider`.split(/\s+/),
);

/** A step's `kind`, which gives its colour, its `title` and its `badges`. */
export function describe({ name, data, error, depth, attempt }, { status: outcome, requests }) {
  const step = (kind, title, ...badges) => ({ kind, title, badges: badges.filter(Boolean) });
  // A step that is cut short by a cancellation records an error too.
  const cancelled = outcome === "cancelled" && (name === "run" || error === "Interrupted");
  const failure = error && (cancelled ? "cancelled" : "failed");
  switch (name) {
    case "run": {
      const whole = attempt ? `Attempt ${attempt}` : "Whole run";
      return step("other", depth ? `Consult ${data.agent}` : whole, failure);
    }
    case "model.call": {
      const role = [data.purpose, data.attempt > 1 && "retry", data.fallback && "fallback"];
      return step("model", data.model, ...role, data.finish === "length" && "cut off", failure);
    }
    case "tool.call": {
      const status = { ok: null, pending: requests[data.call_id] ?? "deferred" };
      return step(
        "tool",
        data.tool,
        data.status in status ? status[data.status] : (data.status ?? failure),
      );
    }
    case "handoff":
      return step("handoff", `Hand off to ${data.to}`, failure);
    case "guardrail":
      return step("guardrail", `Guardrail: ${data.name}`, data.action);
    default:
      return step(
        /^(memory|graph|knowledge)\./.test(name) ? "recall" : "other",
        TITLES[name] ?? name,
        failure,
      );
  }
}

export function Step({ run, index }) {
  const step = run.steps[index];
  const { name, data } = step;
  const details = Object.entries({
    ...data,
    ...(name === "route" && { "chosen model": data.model }),
  })
    .filter(([key, value]) => !UNLISTED.has(key) && (value || !key.endsWith("_tokens")))
    .map(([key, value]) => [
      sentence(key),
      Array.isArray(value) ? value.join(", ") : value?.toString(),
    ]);
  const cost = step.total_usd ?? step.cost_usd;
  const rows = [
    ["Time", step.duration_ms > 0 && duration(step.duration_ms)],
    [
      "Tokens",
      "input_tokens" in data && `${count(data.input_tokens)} in, ${count(data.output_tokens)} out`,
    ],
    ["Cost", cost != null && dollars(cost)],
    ["Attempt", data.attempt > 1 && data.attempt],
    ["Cut short", data.finish !== "stop" && data.finish],
    ["Tool", name === "guardrail" && data.tool],
    ["Run id", name === "run" && !step.depth && run.id],
    ...details,
  ];
  const metadata = name === "run" && !step.depth && Object.keys(run.metadata).length > 0;
  return html`
    <section class="card step" aria-label="Step" tabindex="0">
      <h2>${describe(step, run).title}</h2>
      <${Pairs} kind="summary" rows=${rows} />
      <${Problem} error=${step.error !== data.result && step.error} />
      <${Titled} code title="Arguments" text=${data.arguments} />
      <${Titled} code title="Result" text=${data.result} />
      <${Titled} code title="Metadata" text=${metadata && JSON.stringify(run.metadata)} />
      <${Titled} title="What it gave the model" text=${step.recalled} />
      ${step.recalled === "" && html`<p class="faint">It gave the model nothing.</p>`}
      ${"setup" in data && html`<${Sent} id=${run.id} step=${index} />`}
    </section>
  `;
}

const sentence = (key) => key[0].toUpperCase() + key.slice(1).replaceAll("_", " ");

const Titled = ({ title, text, code }) =>
  text &&
  html`<h3>${title}</h3>
    <${Block} code=${code} text=${code ? indented(text) : text} />`;

function Sent({ id, step }) {
  const { data: sent, error } = useData("sent", { id, step });
  const [all, showAll] = useState(false);
  if (!sent) return html`<${Problem} error=${error} />`;
  const earlier = all ? 0 : Math.max(0, sent.messages.length - LATEST_MESSAGES);
  return html`
    <h3>Sent to the model <small>${counted(sent.messages.length, "message")}</small></h3>
    <ol class="messages" aria-label="Sent to the model">
      ${sent.instructions && html`<${Message} role="system" text=${sent.instructions} />`}
      ${sent.tools.length > 0 && html`<${Message} role="tools" text=${sent.tools.join(", ")} />`}
      ${earlier > 0 && html`<li><button class="link" onClick=${() => showAll(true)}>Show ${counted(earlier, "earlier message")}</button></li>`}
      ${sent.messages.slice(earlier).map((message) => html`<${Message} ...${message} />`)}
    </ol>
    ${
      sent.reply &&
      html`
        <h3>Its reply</h3>
        <ol class="messages" aria-label="Its reply">
          <${Message} ...${sent.reply} />
        </ol>
      `
    }
  `;
}

const Message = ({ role, text, calls = [], attachments = [] }) => html`
  <li class=${role}>
    <b>${role === "tool" ? "result" : role}</b>
    <div>
      ${text && html`<p><${Text} text=${text} /></p>`}
      ${calls.map(
        (call) =>
          html`<p>
            <code><${Text} text="${call.name}(${call.arguments})" /></code>
          </p>`,
      )}
      ${attachments.map((type) => html`<p class="faint">Attached: ${type}</p>`)}
    </div>
  </li>
`;
