// One run, as a waterfall of its steps.
import { useState } from "preact/hooks";
import { useData } from "../api.js";
import { count, dollars, duration, moment } from "../format.js";
import { Badge, Block, Empty, Pairs, Problem, Rating, Text, UserLink } from "../parts.js";
import { html, moveBetweenRows } from "../parts.js";
import { to } from "../route.js";
import { SaveCase } from "./case.js";
import { Passage } from "./knowledge.js";
import { Step, describe } from "./step.js";

export const Run = ({ overview, parameters: { id } }) =>
  html`<${Loaded} key=${id} id=${id} overview=${overview} />`;

function Loaded({ id, overview }) {
  const { data: run, error } = useData("run", { id }, 3);
  return html`
    <header class="top">
      <a class="plain faint" href=${sessionStorage.runs ?? to("runs")}>Runs</a>
      <span class="faint">/</span>
      <h1 class="clip"><${Text} text=${run?.prompt || id || ""} /></h1>
      ${run && html`<${Badge} status=${run.status} />`}
    </header>
    <div class="scroller">
      ${
        error?.status === 404
          ? html`
              <${Empty} icon="runs" title="No record of this run">
                ${overview.store ? error.message : "Give the agent a store= to record all of its runs."}
              <//>
            `
          : html`
              <div class="page">
                <${Problem} error=${error ?? (run?.status === "failed" && run.error)} />
                ${run && html`<${Summary} run=${run} overview=${overview} /><${Steps} key=${run.status} run=${run} />`}
              </div>
            `
      }
    </div>
  `;
}

function Summary({ run, overview }) {
  const { user_id, session_id, usage } = run;
  const rows = [
    ["User", html`<${UserLink} id=${user_id} />`],
    ["Session", html`<a href=${to("runs", { user_id, session_id })}>${session_id}</a>`],
    ["Agent", run.path.join(" → ")],
    ["Turns", run.turns],
    ["Tokens", `${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out`],
    ["Cost", run.cost_usd == null ? "Unknown" : dollars(run.cost_usd)],
    ["Time", run.status !== "running" && duration(run.duration_ms)],
    ["Started", moment(run.started_at)],
  ];
  const isConversation = !session_id.startsWith("run:");
  return html`
    <div class="run-summary">
      <${Pairs} kind="summary" rows=${rows} />
      ${
        overview.agent &&
        html`
          <div class="row">
            ${isConversation && html`<a class="button" href=${to("chat", { user: user_id, id: session_id })}>Open chat</a>`}
            <${SaveCase} user_id=${user_id} session_id=${session_id} />
          </div>
        `
      }
    </div>
    ${run.ratings.map(
      ({ score, comment }) => html`
        <p aria-label="Rating"><${Rating} score=${score} /> <${Text} text=${comment ?? ""} /></p>
      `,
    )}
  `;
}

/** The step that a run opens on: the one that ended it if it failed, and else its first model call. */
function tellingStep({ steps, status }) {
  if (status !== "failed") return steps.findIndex((step) => step.name === "model.call");
  const failure = steps.findLastIndex(
    (step) => step.name !== "run" && !step.depth && (step.error || step.data.action === "block"),
  );
  const whole = steps.findLastIndex((step) => step.name === "run" && !step.depth);
  const wentOn = steps.slice(failure + 1).some((step) => step.name === "model.call" && !step.depth);
  return failure > whole && !wentOn ? failure : whole;
}

function Passages({ passages, citations }) {
  const cited = new Map(citations.map((citation) => [citation.marker, citation]));
  const doubts = (marker) =>
    cited.get(marker)?.problems.length > 0 &&
    html`<p class="wary">Not in the passages: ${cited.get(marker).problems.join(", ")}</p>`;
  const madeUp = citations.filter(({ known }) => !known);
  return html`
    <section class="stack" aria-label="Passages">
      <h2>Passages <small>${passages.length} given, ${cited.size - madeUp.length} cited</small></h2>
      ${
        passages.length + madeUp.length
          ? html`
              <ol class="card passages">
                ${madeUp.map(
                  ({ marker }) => html`
                    <${Passage} name=${marker} text="The answer cites this, but it was never given.">
                      <${Badge} status="made up" />
                    <//>
                  `,
                )}
                ${passages.map(
                  ({ marker, name, text, source }) => html`
                    <${Passage} name="${marker} ${name}" text=${text}>
                      <small>${source}</small>
                      ${cited.has(marker) && html`<${Badge} status="cited" />`} ${doubts(marker)}
                    <//>
                  `,
                )}
              </ol>
            `
          : html`<p class="faint">The search found none.</p>`
      }
    </section>
  `;
}

function Steps({ run }) {
  const { steps } = run;
  const [chosen, choose] = useState(Math.max(0, tellingStep(run)));
  const answer = [
    run.output &&
      html`<section class="stack">
        <h2>Answer</h2>
        <${Block} text=${run.output} />
      </section>`,
    run.knowledge && html`<${Passages} ...${run.knowledge} />`,
  ];
  if (!steps.length) {
    return html`
      <div class="card">
        <${Empty} icon="runs" title="No steps recorded">
          ${
            run.status === "running"
              ? "They are saved when the run ends. It is still going, or its process died."
              : "This agent has tracing=False. Remove that to see each step of its next runs."
          }
        <//>
      </div>
      ${answer}
    `;
  }
  const start = steps.reduce((least, step) => Math.min(least, step.started_at), Infinity);
  const offset = (step) => (step.started_at - start) * 1000;
  const whole = steps.reduce((most, step) => Math.max(most, offset(step) + step.duration_ms), 1);
  const share = (ms) => `${(100 * ms) / whole}%`;
  return html`
    <div class="split">
      <div class="page-column">
        <section class="card waterfall" aria-label="Waterfall" onKeyDown=${moveBetweenRows}>
          <header>
            <span>Step</span>
            <span class="axis">
              <span>0</span><span>${duration(whole / 2)}</span><span>${duration(whole)}</span>
            </span>
            <span class="figure">Time</span><span class="figure optional">Cost</span>
          </header>
          ${steps.map((step, index) => {
            const { kind, title, badges } = describe(step, run);
            const { agent, turn } = kind === "model" ? step.data : {};
            const cost = step.total_usd ?? step.cost_usd;
            const bar = { left: share(offset(step)), width: share(step.duration_ms) };
            return html`
              <button
                data-row
                class="${kind} ${step.error && !badges.includes("cancelled") ? "failed" : ""}"
                aria-pressed=${index === chosen}
                tabindex=${index === chosen ? 0 : -1}
                onFocus=${() => choose(index)}
                onClick=${() => choose(index)}
              >
                <span class="name" style=${{ paddingLeft: `${14 * step.depth}px` }}>
                  <span class="clip">${title}</span>
                  ${badges.map((status) => html`<${Badge} status=${status} />`)}
                  ${turn && html`<small class="clip optional">${agent}, turn ${turn}</small>`}
                </span>
                <span class="track"><i style=${bar} /></span>
                <span class="figure faint"
                  >${step.duration_ms > 0 && duration(step.duration_ms)}</span
                >
                <span class="figure faint optional">${cost != null && dollars(cost)}</span>
              </button>
            `;
          })}
        </section>
        ${answer}
      </div>
      <${Step} key=${chosen} run=${run} index=${chosen} />
    </div>
  `;
}
