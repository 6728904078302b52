// The documents that the agent answers from, a trial search, and what they fail to answer.
import { useState } from "preact/hooks";
import { refresh, useAction, useData } from "../api.js";
import { count, counted } from "../format.js";
import { Badge, Empty, Problem, Scroller, Text, html } from "../parts.js";
import { replace, to } from "../route.js";

export function Knowledge({ overview, parameters: { name } }) {
  const [containing, setContaining] = useState("");
  const { data, error } = useData("knowledge", { name, containing }, 10);
  const [sync, startSync] = useAction("knowledge/sync");
  return html`
    <header class="top">
      <h1>Knowledge</h1>
      ${
        data?.names?.length > 1 &&
        html`
          <label class="inline">
            Index
            <select
              value=${data.name}
              onChange=${({ target }) => replace("knowledge", { name: target.value })}
            >
              ${data.names.map((each) => html`<option value=${each}>${each}</option>`)}
            </select>
          </label>
        `
      }
      ${
        data?.can_sync &&
        html`<button disabled=${sync.busy} onClick=${() => startSync({ name }).then(refresh)}>
          ${sync.busy ? "Syncing…" : "Sync now"}
        </button>`
      }
    </header>
    <${Scroller} ready=${data}>
      <div class="page narrow">
        <${Problem} error=${error ?? sync.error} />
        ${sync.data && html`<${Synced} ...${sync.data} />`}
        ${
          data?.names?.length === 0 &&
          html`
            <${Empty} icon="knowledge" title="No knowledge">
              ${overview.agent ? "Give the agent" : "This store holds none. Give an agent"}${" "}
              <code>knowledge="help/"</code>, and it answers from that folder's documents.
            <//>
          `
        }
        ${
          data?.name &&
          html`
            <${Search} key=${data.name} name=${data.name} synced=${sync.data} />
            <${Documents} index=${data} onFilter=${setContaining} />
            <${Gaps} />
          `
        }
      </div>
    <//>
  `;
}

const Synced = ({ added, updated, removed, problems }) => html`
  <div class="card outcome" role="status">
    <span>
      Added ${count(added.length)}, updated ${count(updated.length)}, removed${" "}
      ${count(removed.length)}. ${counted(problems.length, "problem")}.
    </span>
    ${problems.slice(0, 5).map((problem) => html`<p class="faint">${problem}</p>`)}
  </div>
`;

/** One passage under its name. `children` are what else is known of it. */
export const Passage = ({ name, text, children }) => html`
  <li>
    <header><b><${Text} text=${name} /></b>${children}</header>
    ${text && html`<p dir="auto"><${Text} text=${text} /></p>`}
  </li>
`;

function Search({ name, synced }) {
  const [{ data, error }, search] = useAction("knowledge/search", synced);
  function submit(event) {
    event.preventDefault();
    const { query, audience } = event.target;
    search({ name, query: query.value, audience: audience.value.split(",") });
  }
  const nameOf = ({ title, heading }) => [...new Set([title, heading])].filter(Boolean).join(" › ");
  return html`
    <section class="stack" aria-label="Trial search">
      <h2>Try a search</h2>
      <form class="row wraps" onSubmit=${submit}>
        <input
          name="query"
          required
          data-slash
          autocomplete="off"
          aria-label="A question to try"
          placeholder="Ask as a user would"
        />
        <input name="audience" aria-label="Audiences" placeholder="Audiences, if any" />
        <button>Search</button>
      </form>
      <${Problem} error=${error} />
      ${data?.passages.length === 0 && html`<p class="faint">No passage matches.</p>`}
      ${
        data?.passages.length > 0 &&
        html`
          <ol class="card passages">
            ${data.passages.map(
              (passage) => html`
                <${Passage} name=${nameOf(passage)} text=${passage.text}>
                  ${passage.restricted && html`<${Badge} status="restricted" />`}
                  <small>
                    ${passage.source}${passage.page && `, page ${passage.page}`} · score${" "}
                    ${passage.score.toFixed(2)}
                  </small>
                <//>
              `,
            )}
          </ol>
        `
      }
    </section>
  `;
}

const Documents = ({ index, onFilter }) => html`
  <section class="stack" aria-label="Documents">
    <header class="row">
      <h2>
        Documents${" "}
        <small>
          ${counted(index.document_count, "document")} · ${counted(index.passage_count, "passage")}
          ${index.problem_count > 0 && ` · ${counted(index.problem_count, "problem")}`}
        </small>
      </h2>
      <input
        type="search"
        aria-label="Filter documents"
        placeholder="Filter documents"
        onInput=${({ target }) => onFilter(target.value)}
      />
    </header>
    <ul class="card list" tabindex="0">
      ${index.documents.map(
        (document) => html`
          <li key=${document.source}>
            <span>
              ${document.title && html`<b>${document.title}</b>${" "}`}
              <code class="faint">${document.source}</code>
              ${document.problem && html`<p class="wary">${document.problem}</p>`}
            </span>
            ${document.restricted > 0 && html`<${Badge} status="restricted" />`}
            <small>${counted(document.passages, "passage")}</small>
          </li>
        `,
      )}
      ${
        !index.documents.length &&
        html`<li class="faint">${index.document_count ? "No document matches." : "It is empty."}</li>`
      }
      ${index.more && html`<li class="faint">Filter to find the others.</li>`}
    </ul>
  </section>
`;

function Gaps() {
  const { data, error } = useData("knowledge/gaps", {}, 60);
  return html`
    <section class="stack" aria-label="Gaps">
      <h2>Gaps <small>questions whose answers cited nothing, or were rated down</small></h2>
      <${Problem} error=${error} />
      ${data?.gaps?.length === 0 && html`<p class="faint">There are none.</p>`}
      ${
        data?.gaps?.length > 0 &&
        html`
          <div class="card">
            <table>
              <thead>
                <tr>
                  <th>Latest question</th>
                  <th class="w-figure figure">Asked</th>
                  <th class="w-figure figure optional">Uncited</th>
                  <th class="w-name figure optional">Rated down</th>
                </tr>
              </thead>
              <tbody>
                ${data.gaps.map(
                  (gap) => html`
                    <tr>
                      <td class="wraps">
                        <a href=${to("run", { id: gap.run_ids[0] })}>
                          <${Text} text=${gap.question} />
                        </a>
                      </td>
                      <td class="figure">${count(gap.asked)}</td>
                      <td class="figure optional">${count(gap.uncited)}</td>
                      <td class="figure optional">${count(gap.rated_down)}</td>
                    </tr>
                  `,
                )}
              </tbody>
            </table>
          </div>
          ${data.more && html`<p class="aside">The ${data.gaps.length} commonest are shown.</p>`}
        `
      }
    </section>
  `;
}
