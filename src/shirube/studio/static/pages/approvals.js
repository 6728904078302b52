// The calls that wait for a person, and what was decided before.
import { useState } from "preact/hooks";
import { post, refresh, useData } from "../api.js";
import { count, visible } from "../format.js";
import { Badge, Empty, Icon, Pairs, Problem, Scroller, Text, UserLink } from "../parts.js";
import { When, html } from "../parts.js";
import { to } from "../route.js";

const FAILURES = ["error", "invalid", "blocked", "unknown"];

export function Approvals({ overview }) {
  const { data, error } = useData("approvals", {}, 2);
  // The decisions that were sent from here. What became of each is read from `data`.
  const [sent, setSent] = useState({});
  const note = (id, news) => setSent((sent) => ({ ...sent, [id]: news }));

  async function decide({ id, tool }, approved, reason) {
    // A failure stays until it is dismissed, and a success until the next decision.
    const stays = ([id, news]) => news && !isSuccess(decisionOf(data, id), news);
    setSent((sent) => Object.fromEntries(Object.entries(sent).filter(stays)));
    note(id, { tool, busy: true });
    try {
      const { outcome } = await post(`approvals/${encodeURIComponent(id)}`, { approved, reason });
      note(id, { tool, outcome });
    } catch (error) {
      note(id, { tool, error });
    }
    refresh();
  }

  return html`
    <header class="top"><h1>Approvals</h1></header>
    <${Scroller} ready=${data}>
      <div class="page narrow">
        <${Problem} error=${error} />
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
                    busy=${sent[request.id]?.busy}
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
    <//>
    <div class="outcomes" role="status">
      ${Object.entries(sent).map(
        ([id, news]) =>
          news &&
          html`<${Outcome}
            key=${id}
            news=${news}
            decision=${decisionOf(data, id)}
            onDismiss=${() => note(id, null)}
          />`,
      )}
    </div>
  `;
}

const decisionOf = (data, id) => data?.decided?.find((decision) => decision.id === id);

const isSuccess = (decision, news) =>
  !news.error && ["ok", "denied"].includes(decision?.outcome?.status ?? news.outcome);

/** One pending call, with the real values that it would run with. */
function Request({ request, busy, onDecide }) {
  const [reason, setReason] = useState("");
  // The second half of a double click may land on the next request, which has moved up.
  const decide = (approved) => (click) =>
    click.detail > 1 || onDecide(request, approved, approved ? null : reason);
  const isEnter = ({ key, isComposing }) => key === "Enter" && !isComposing;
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
                  onKeyDown=${(event) => isEnter(event) && !busy && reason.trim() && onDecide(request, false, reason)}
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

const wasRun = ({ outcome }) => outcome && outcome.status !== "denied";

/** A failed call's result is `{"error": …}`, unless it was shortened. */
function errorText(result) {
  if (result == null) return "It was interrupted, so it may or may not have happened.";
  try {
    const { error } = JSON.parse(result);
    return typeof error === "string" ? error : result;
  } catch {
    return result;
  }
}

const Failure = ({ outcome }) =>
  FAILURES.includes(outcome?.status) &&
  html`<p class="bad">
    <${Text} text=${errorText(outcome.result)} />
  </p>`;

function Outcome({ news, decision, onDismiss }) {
  const { tool, error, busy } = news;
  // The store has no outcome for a session that it does not keep.
  const outcome = decision?.outcome ?? { status: news.outcome, result: "" };
  const said = error
    ? html`<span class="bad"><code>${tool}</code>: ${error.message}</span>`
    : decision
      ? html`
          <span><code>${tool}</code> was ${decision.status}.</span>
          ${outcome.status && wasRun({ outcome }) && html`<${Badge} status=${outcome.status} />`}
          ${outcome.run_id && html`<a href=${to("run", { id: outcome.run_id })}>Open run</a>`}
        `
      : busy && html`<span>Sending the decision on <code>${tool}</code>…</span>`;
  return (
    said &&
    html`
      <div class="card outcome">
        ${said}
        <button class="link" onClick=${onDismiss}>Dismiss</button>
        ${!error && html`<${Failure} outcome=${outcome} />`}
      </div>
    `
  );
}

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
                    <th class="w-status optional">Outcome</th>
                    <th>Call</th>
                    <th class="w-name optional">User</th>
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
    <td class="optional">
      ${wasRun(decision) ? html`<${Badge} status=${decision.outcome.status} />` : "–"}
    </td>
    <td class="wraps">
      <a href=${to("run", { id: decision.outcome?.run_id ?? decision.run_id })}><code>${decision.tool}</code></a
      >${" "}
      <${Text} text=${decision.arguments.map((pair) => pair.join(": ")).join(", ")} />
      ${decision.note && html`<p class="faint"><${Text} text=${decision.note} /></p>`}
      <${Failure} outcome=${decision.outcome} />
    </td>
    <td class="optional"><${UserLink} id=${decision.user_id} /></td>
    <td class="optional">${decision.decided_by ?? "–"}</td>
    <td class="figure faint optional"><${When} time=${decision.decided_at} /></td>
  </tr>
`;
