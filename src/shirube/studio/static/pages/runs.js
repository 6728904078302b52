// The list of runs, newest first.
import { useLayoutEffect, useRef } from "preact/hooks";
import { useData } from "../api.js";
import { count, dollars, duration } from "../format.js";
import { Badge, Empty, Problem, Rating, Scroller, Text, When } from "../parts.js";
import { html, moveBetweenRows } from "../parts.js";
import { go, replace, to } from "../route.js";
import { Charts } from "./charts.js";

const STATUSES = ["completed", "failed", "cancelled", "running"];
const REACHES = { "": "Latest 500 runs", 1: "24 hours", 7: "7 days", 30: "30 days" };

export function Runs({ overview, parameters }) {
  const { before, before_id, days, ...filters } = parameters;
  const { data, error, stale } = useData("runs", { ...filters, before, before_id }, 5);
  const filtered = Object.keys(filters).length > 0;
  const last = data?.runs?.at(-1);
  const unused = data && !stale && !last && !filtered && !before;
  sessionStorage.runs = to("runs", parameters); // For a run's breadcrumb.
  return html`
    <header class="top">
      <h1>Runs</h1>
      <label class="inline">
        Chart
        <select
          value=${days ?? ""}
          onChange=${({ target }) => replace("runs", { ...parameters, days: target.value })}
        >
          ${["", 1, 7, 30].map((reach) => html`<option value=${reach}>${REACHES[reach]}</option>`)}
        </select>
      </label>
    </header>
    <${Scroller} ready=${data && !stale}>
      <div class="page">
        ${
          !unused &&
          html`
            <${Charts} filters=${filters} days=${days} />
            <${Filters}
              filters=${filters}
              onChange=${(next) => replace("runs", { ...next, days })}
            />
          `
        }
        <${Problem} error=${error} />
        ${
          data &&
          html`
            <div class="card" aria-busy=${stale}>
              ${
                last
                  ? html`<${Table} runs=${data.runs} />`
                  : html`<${NoRuns} filtered=${filtered} overview=${overview} />`
              }
            </div>
            <nav class="paging" aria-label="More runs">
              ${before && html`<a class="button" href=${to("runs", { ...filters, days })}>Newest</a>`}
              ${
                data.more &&
                html`
                  <a
                    class="button"
                    href=${to("runs", { ...parameters, before: last.started_at, before_id: last.id })}
                  >
                    Older
                  </a>
                `
              }
            </nav>
          `
        }
      </div>
    <//>
  `;
}

function Filters({ filters, onChange }) {
  const form = useRef();
  // The fields follow the address only when it changes, so that a refresh never undoes typing.
  useLayoutEffect(() => {
    for (const field of form.current.querySelectorAll("[name]")) {
      if (field !== document.activeElement) field.value = filters[field.name] ?? "";
    }
  }, [JSON.stringify(filters)]);
  function apply(event) {
    event.preventDefault();
    const entries = [...new FormData(form.current)].map(([name, value]) => [name, value.trim()]);
    onChange(Object.fromEntries(entries));
  }
  return html`
    <form class="filters" role="search" ref=${form} onChange=${apply} onSubmit=${apply}>
      <input name="user_id" aria-label="User" placeholder="User" data-slash />
      <input name="session_id" aria-label="Session" placeholder="Session" />
      <input name="agent" aria-label="Agent" placeholder="First agent" />
      <select name="status" aria-label="Status">
        <option value="">Any status</option>
        ${STATUSES.map((status) => html`<option>${status}</option>`)}
      </select>
      <select name="rating" aria-label="Rating">
        <option value="">Any rating</option>
        <option value="1">Rated up</option>
        <option value="-1">Rated down</option>
      </select>
      <input
        name="min_cost"
        type="number"
        min="0"
        step="any"
        aria-label="Least cost in dollars"
        placeholder="Costs at least $"
      />
      <button
        type="button"
        class="quiet"
        disabled=${!Object.keys(filters).length}
        onClick=${() => onChange({})}
      >
        Clear
      </button>
    </form>
  `;
}

const Table = ({ runs }) => html`
  <table class="runs" onKeyDown=${moveBetweenRows}>
    <thead>
      <tr>
        <th class="w-status">Status</th>
        <th>Prompt</th>
        <th class="w-name optional">User</th>
        <th class="w-path spare">Agent</th>
        <th class="w-small figure spare">Turns</th>
        <th class="w-figure figure spare">Tokens</th>
        <th class="w-cost figure">Cost</th>
        <th class="w-figure figure optional">Time</th>
        <th class="w-figure figure optional">Started</th>
      </tr>
    </thead>
    <tbody>
      ${runs.map((run) => html`<${Row} key=${run.id} run=${run} />`)}
    </tbody>
  </table>
`;

const Row = ({ run }) => html`
  <tr onClick=${({ target }) => target.closest("a") || go("run", { id: run.id })}>
    <td><${Badge} status=${run.status} /></td>
    <td>
      ${run.ratings.map(({ score }) => html`<${Rating} score=${score} />${" "}`)}
      <a class="plain" data-row href=${to("run", { id: run.id })}>
        <${Text} text=${run.prompt || "(prompt not kept)"} />
      </a>
    </td>
    <td class="optional">${run.user_id ?? "–"}</td>
    <td class="spare">${run.path.join(" → ")}</td>
    <td class="figure spare">${run.turns}</td>
    <td class="figure spare">${count(run.tokens)}</td>
    <td class="figure">${dollars(run.cost_usd)}</td>
    <td class="figure optional">${run.status === "running" ? "–" : duration(run.duration_ms)}</td>
    <td class="figure faint optional"><${When} time=${run.started_at} /></td>
  </tr>
`;

function NoRuns({ filtered, overview }) {
  if (filtered) {
    return html`
      <${Empty} icon="runs" title="No runs match">
        Ids and names must match in full, and a run is listed under the agent that began it. Check
        them, or <a href=${to("runs")}>clear the filters</a>.
      <//>
    `;
  }
  return html`
    <${Empty} icon="runs" title="No runs yet">
      ${
        overview.agent
          ? html`Send a message in the <a href=${to("chat")}>chat</a>, and its run appears here.`
          : html`Run an agent with this <code>store=</code>, and its runs appear here.`
      }
    <//>
  `;
}
