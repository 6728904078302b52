// The calls that wait for a person, and what was decided before.
import { useState } from "preact/hooks";
import { events, refresh, useData } from "../api.js";
import { count, visible } from "../format.js";
import { Badge, Empty, Icon, Pairs, Problem, Text, UserLink, When, html } from "../parts.js";
import { to } from "../route.js";

export function Approvals({ overview }) {
  const { data, error } = useData("approvals", {}, 5);
  const [outcome, setOutcome] = useState(null);

  async function decide({ id, tool }, approved, reason) {
    const news = { tool, verdict: approved ? "approved" : "denied", busy: true };
    setOutcome({ ...news });
    try {
      // The answer is for its user, and may hold their data. Only its masked run is offered here.
      for await (const event of events("decide", { id, approved, reason })) {
        if (event.type === "run.started") news.run_id = event.run_id;
        if (event.type === "tool.completed") news.status ??= event.status;
        if (event.type === "run.failed") news.error = event.error;
      }
    } catch (error) {
      news.error = error;
    }
    setOutcome({ ...news, busy: false });
    refresh();
  }

  return html`
    <header class="top"><h1>Approvals</h1></header>
    <div class="scroller">
      <div class="page narrow">
        <${Problem} error=${error} />
        ${outcome && html`<${Outcome} ...${outcome} />`}
        ${
          data &&
          html`
            <section aria-label="Pending" class="stack">
              <h2>Pending ${data.waiting > 0 && html`<small>${count(data.waiting)}</small>`}</h2>
              ${data.pending.map(
                (request) => html`
                  <${Request}
                    key=${request.id}
                    request=${request}
                    busy=${outcome?.busy}
                    onDecide=${request.entry_agent === overview.agent && decide}
                  />
                `,
              )}
              ${
                data.waiting > data.pending.length &&
                html`<p class="aside">The oldest ${data.pending.length} are shown.</p>`
              }
              ${
                !data.waiting &&
                html`
                  <div class="card">
                    <${Empty} icon="approvals" title="Nothing is waiting">
                      A call waits here when its tool has <code>require_approval=True</code> and its
                      run has${" "}<code>approval="defer"</code>, as those in the chat do.
                    <//>
                  </div>
                `
              }
            </section>
            <${Decided} decisions=${data.decided} />
          `
        }
      </div>
    </div>
  `;
}

/** One pending call, with the real values that it would run with. */
export function Request({ request, busy, onDecide }) {
  const [reason, setReason] = useState("");
  // The second half of a double click may land on the next request, which has moved up.
  const decide = (approved) => (click) =>
    click.detail > 1 || onDecide(request, approved, approved ? null : reason);
  const rows = request.arguments.map(([name, text]) => [visible(name), visible(text)]);
  return html`
    <article class="card request" aria-label="Approval for ${request.tool}">
      <header>
        <${Icon} name="approvals" />
        <span><code>${visible(request.tool)}</code> needs approval</span>
        <span class="faint">Expires <${When} time=${request.expires_at} /></span>
      </header>
      ${rows.length > 0 && html`<${Pairs} rows=${rows} />`}
      <p class="faint">
        ${request.reason}
        ${
          request.run_id &&
          html`
            ${" "}Asked <${When} time=${request.created_at} /> by ${request.agent}, for${" "}
            <${UserLink} id=${request.user_id} />, in${" "}
            <a href=${to("run", { id: request.run_id })}>this run</a>.
          `
        }
      </p>
      ${
        onDecide
          ? html`
              <footer>
                <input
                  aria-label="Reason for denying"
                  placeholder="Reason, if you deny it"
                  value=${reason}
                  onInput=${({ target }) => setReason(target.value)}
                />
                <button disabled=${busy} onClick=${decide(false)}>Deny</button>
                <button class="primary" disabled=${busy} onClick=${decide(true)}>Approve</button>
              </footer>
            `
          : html`<p class="faint">
              To decide it, start the studio with the agent <b>${request.entry_agent}</b>.
            </p>`
      }
    </article>
  `;
}

const Outcome = ({ tool, verdict, busy, status, error, run_id }) => html`
  <${Problem} error=${error} />
  ${
    (busy || status) &&
    html`
      <p class="card outcome" role="status">
        <span><code>${tool}</code> ${busy ? `is being ${verdict}…` : `was ${verdict}.`}</span>
        ${status && status !== verdict && html`<${Badge} status=${status} />`}
        ${run_id && html`<a href=${to("run", { id: run_id })}>Open run</a>`}
      </p>
    `
  }
`;

const Decided = ({ decisions }) => html`
  <section aria-label="Decided" class="stack">
    <h2>Decided</h2>
    ${
      decisions.length
        ? html`
            <div class="card">
              <table>
                <thead>
                  <tr>
                    <th class="w-status">Decision</th>
                    <th>Call</th>
                    <th class="w-name">User</th>
                    <th class="w-name optional">By</th>
                    <th class="w-figure figure optional">When</th>
                  </tr>
                </thead>
                <tbody>
                  ${decisions.map((decision) => html`<${Decision} key=${decision.id} ...${decision} />`)}
                </tbody>
              </table>
            </div>
          `
        : html`<p class="faint">No decisions yet.</p>`
    }
  </section>
`;

const Decision = (decision) => html`
  <tr>
    <td><${Badge} status=${decision.status} /></td>
    <td class="wraps">
      <a href=${to("run", { id: decision.run_id })}><code>${decision.tool}</code></a
      >${" "}
      <${Text} text=${decision.arguments.map((pair) => pair.join(": ")).join(", ")} />
      ${decision.note && html`<p class="faint"><${Text} text=${decision.note} /></p>`}
    </td>
    <td><${UserLink} id=${decision.user_id} /></td>
    <td class="optional">${decision.decided_by ?? "–"}</td>
    <td class="figure faint optional"><${When} time=${decision.decided_at} /></td>
  </tr>
`;
