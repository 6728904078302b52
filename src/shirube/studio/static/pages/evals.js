// An eval report, against its baseline.
import { useData } from "../api.js";
import { count, counted, dollars, moment, percent } from "../format.js";
import { Badge, Block, Empty, Pairs, Problem, Scroller, html } from "../parts.js";
import { replace } from "../route.js";

const NO_BASELINE = "none";
const STOPPED = { aborted: "It was interrupted", budget: "It reached its spending limit" };
const VERDICTS = {
  better: "Better than the baseline",
  worse: "Worse than the baseline",
  "cannot tell": "These trials cannot tell it from the baseline",
};

export function Evals({ parameters }) {
  const { data, error } = useData("evals", {}, 5);
  const reports = data?.reports ?? [];
  const paths = reports.map(({ path }) => path);
  // By default: the latest report, against a file that is named as a baseline.
  const isBaseline = (path) => /baseline[^/\\]*$/i.test(path);
  const report = parameters.report ?? paths.find((path) => !isBaseline(path)) ?? paths[0];
  const baseline =
    parameters.baseline ?? paths.find((path) => isBaseline(path) && path !== report) ?? NO_BASELINE;
  const choice = (label, name, value, options) => html`
    <label class="inline">
      ${label}
      <select
        value=${value}
        onChange=${({ target }) => replace("evals", { report, baseline, [name]: target.value })}
      >
        ${options.map((path) => html`<option key=${path} value=${path}>${path}</option>`)}
      </select>
    </label>
  `;
  // A file that is written again is read again.
  const version = reports.filter(({ path }) => path === report || path === baseline);
  return html`
    <header class="top">
      <h1>Evals</h1>
      ${paths.length > 0 && choice("Report", "report", report, paths)}
      ${paths.length > 0 && choice("Baseline", "baseline", baseline, [NO_BASELINE, ...paths])}
    </header>
    <${Scroller} ready=${data}>
      <div class="page narrow">
        <${Problem} error=${error} />
        ${
          data &&
          (report
            ? html`<${Report}
                key=${JSON.stringify(version)}
                report=${report}
                baseline=${baseline === NO_BASELINE ? null : baseline}
              />`
            : html`<${NoReports} folder=${data.folder} />`)
        }
      </div>
    <//>
  `;
}

const NoReports = ({ folder }) => html`
  <${Empty} icon="evals" title="No reports yet">
    Save a chat as a case, and run <code>shirube eval</code> on <code>${folder}</code> with${" "}
    <code>--out report.json</code>. Reports in that folder, or the current one, appear here.
  <//>
`;

function Report({ report, baseline }) {
  const { data, error } = useData("evals/report", { report, baseline });
  if (!data) return html`<${Problem} error=${error} />`;
  return html`
    <${Problem} error=${data.incomparable} />
    ${data.comparison && html`<${Verdict} ...${data.comparison} />`}
    <div class="reports">
      <${Figures} title="Report" ...${data.report} />
      ${data.baseline && html`<${Figures} title="Baseline" ...${data.baseline} />`}
    </div>
    <${Cases} cases=${data.cases} compared=${Boolean(data.baseline)} />
  `;
}

const points = (share) => `${share > 0 ? "+" : ""}${(100 * share).toFixed(1)}`.replace("-", "−");

const Verdict = ({ verdict, change, interval, detectable, cases, unpaired }) => html`
  <section class="card verdict ${verdict}" aria-label="Verdict">
    <h2>${VERDICTS[verdict]}</h2>
    <p>
      The change is ${points(change)} points (95% interval ${interval.map(points).join(" to ")}),
      over ${counted(cases, "case")}.
    </p>
    <p class="faint">
      ${
        detectable != null && detectable <= 1
          ? `These trials could show a change of about ${Math.round(100 * detectable)} points.`
          : "These trials are too few to be relied on to show any change. Run more."
      }
      ${unpaired.length > 0 && ` Left out, as not graded in both: ${counted(unpaired.length, "case")}.`}
    </p>
  </section>
`;

function Figures({ title, pass_rate, interval, pass_k, graded, errors, stopped, ...report }) {
  const [k, always] = Object.entries(pass_k).at(-1) ?? [];
  const rows = [
    ["Graded trials", count(graded)],
    ["Not graded", errors > 0 && count(errors)],
    [`Pass ${k} of ${k}`, k > 1 && percent(always)],
    ["Cost", report.cost_usd > 0 && dollars(report.cost_usd)],
    ["Agent", report.agent],
    ["Began", report.created_at && moment(Date.parse(report.created_at) / 1000)],
  ];
  return html`
    <section class="card chart" aria-label=${title}>
      <h3>${title}</h3>
      <p>
        <b>${graded ? percent(pass_rate) : "–"}</b>
        ${graded > 0 && html`<small>pass, 95% interval ${interval.map(percent).join(" to ")}</small>`}
      </p>
      <${Pairs} kind="summary" rows=${rows} />
      <${Problem} error=${stopped && `${STOPPED[stopped]}, so the suite did not finish.`} />
    </section>
  `;
}

const passes = (outcomes) => outcomes.filter(Boolean).length;
const rate = (outcomes) => (outcomes?.length ? passes(outcomes) / outcomes.length : NaN);
const score = (outcomes) => (outcomes?.length ? `${passes(outcomes)} of ${outcomes.length}` : "–");

/** Those that fell come first, and then those that fail. */
function Cases({ cases, compared }) {
  const change = ({ outcomes, before }) => rate(outcomes) - rate(before) || 0;
  const fall = (each) => Math.min(change(each), 0);
  const level = ({ outcomes }) => (outcomes ? rate(outcomes) || 0 : 2);
  const sorted = cases.toSorted((a, b) => fall(a) - fall(b) || level(a) - level(b));
  return html`
    <section class="stack" aria-label="Cases">
      <h2>Cases <small>trials passed${compared && ", in the baseline and now"}</small></h2>
      <div class="card cases">
        ${sorted.map(
          (each) => html`
            <details key=${each.name}>
              <summary>
                <span>${each.name}</span>
                ${change(each) !== 0 && html`<${Badge} status=${change(each) > 0 ? "rose" : "fell"} />`}
                ${compared && html`<span class="figure faint">${score(each.before)} →</span>`}
                <b class="figure ${rate(each.outcomes) < 1 ? "bad" : ""}">
                  ${score(each.outcomes)}
                </b>
              </summary>
              <${Trial} trial=${each.trial} />
            </details>
          `,
        )}
      </div>
    </section>
  `;
}

const Trial = ({ trial }) =>
  trial
    ? html`
        <div class="stack">
          <h3>Trial ${trial.number}</h3>
          <${Problem} error=${trial.error && `Not graded: ${trial.error}`} />
          ${trial.failures.map(
            ([expected, happened]) =>
              html`<${Pairs}
                rows=${[
                  ["Expected", expected],
                  ["Happened", happened],
                ]}
              />`,
          )}
          ${trial.transcript && html`<${Block} code text=${trial.transcript} />`}
        </div>
      `
    : html`<div class="faint">This report holds no trial of it.</div>`;
