// Runs, cost, errors and latency over time: four small charts on one time axis.
import { useState } from "preact/hooks";
import { useData } from "../api.js";
import { count, dollars, duration, moment } from "../format.js";
import { Problem, html } from "../parts.js";

const MEASURES = [
  { name: "Runs", of: (p) => p.runs, show: count },
  { name: "Cost", of: (p) => (p.priced ? p.cost_usd : null), show: dollars },
  { name: "Errors", of: (p) => p.failed, show: count, tone: "bad" },
  { name: "Mean latency", of: (p) => (p.ended ? p.duration_ms / p.ended : null), show: duration },
];
const SUMMED = ["runs", "failed", "priced", "cost_usd", "ended", "duration_ms"];

export function Charts({ filters, days }) {
  const utc_offset = -60 * new Date().getTimezoneOffset();
  const { data, error } = useData("activity", { ...filters, days, utc_offset }, days ? 60 : 5);
  const [pointed, point] = useState(null);
  const periods = data?.periods ?? [];
  const sum = (name) => periods.reduce((total, period) => total + period[name], 0);
  const whole = Object.fromEntries(SUMMED.map((name) => [name, sum(name)]));
  const shown = periods[pointed] ?? whole;
  const clock = data?.step < 86_400 && { hour: "numeric", minute: "2-digit" };
  // The first period counts only the runs from `since` on.
  const label = ({ start }) =>
    moment(Math.max(start, data.since), { month: "short", day: "numeric", ...clock });
  const caption = periods[pointed] ? label(shown) : periods[0] && `Since ${label(periods[0])}`;
  if (error) return html`<${Problem} error=${`The charts could not be loaded. ${error.message}`} />`;

  return html`
    <div class="charts" onPointerLeave=${() => point(null)}>
      ${MEASURES.map(({ name, of, show, tone }) => {
        const most = Math.max(...periods.map(of)) || 1;
        const unpriced = name === "Cost" && shown.priced > 0 && shown.ended - shown.priced;
        return html`
          <figure class="card chart ${tone ?? ""}" aria-label=${name}>
            <figcaption>${name}</figcaption>
            <p>
              <b>${!data || of(shown) == null ? "–" : show(of(shown))}</b>
              ${unpriced > 0 && html`<small class="clip">${count(unpriced)} unpriced</small>`}
            </p>
            <div class="bars" aria-hidden="true">
              ${periods.map(
                (period, index) => html`
                  <div
                    class=${index === pointed ? "pointed" : ""}
                    onPointerEnter=${() => point(index)}
                  >
                    ${of(period) > 0 && html`<i style=${{ height: `${(100 * of(period)) / most}%` }} />`}
                  </div>
                `,
              )}
            </div>
            <small>${caption ?? (data ? "No runs" : "Loading…")}</small>
          </figure>
        `;
      })}
    </div>
  `;
}
