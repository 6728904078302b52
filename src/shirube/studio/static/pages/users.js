// What is kept about each user.
import { useEffect, useRef, useState } from "preact/hooks";
import { refresh, useAction, useData } from "../api.js";
import { Block, Empty, Problem, Scroller, Text, When, html, moveBetweenRows } from "../parts.js";
import { go, to } from "../route.js";
import { SaveCase } from "./case.js";
import { newChat } from "./chat.js";
import { Graph } from "./graph.js";
import { Paging, Title, dated } from "./sessions.js";

export function Users({ overview, parameters: { id, forgotten } }) {
  const [prefix, setPrefix] = useState("");
  const { data, error } = useData("users", { prefix }, 5);
  const nobody = data?.users?.length === 0;
  return html`
    <header class="top"><h1>Users</h1></header>
    <div class="people">
      <nav aria-label="Users" onKeyDown=${moveBetweenRows}>
        <input
          type="search"
          data-slash
          aria-label="Find a user"
          placeholder="Id starts with…"
          value=${prefix}
          onInput=${({ target }) => setPrefix(target.value)}
        />
        ${data?.users?.map(
          (user) => html`
            <a key=${user} data-row href=${to("users", { id: user })} aria-current=${user === id}>
              ${user}
            </a>
          `,
        )}
        ${data?.more && html`<p class="aside">Type to find the others.</p>`}
        ${nobody && prefix && html`<p class="aside">No id starts with that.</p>`}
      </nav>
      ${
        id
          ? html`<${User} key=${id} id=${id} overview=${overview} />`
          : html`
              <div class="scroller">
                <${Problem} error=${error} />
                ${data && html`<${NoUser} forgotten=${forgotten} none=${nobody && !prefix} overview=${overview} />`}
              </div>
            `
      }
    </div>
  `;
}

/** With no agent, the studio cannot know of a memory or a graph that is kept elsewhere. */
const erasable = ({ agent }) =>
  agent
    ? "their sessions, runs, approvals and personal data, and what the agent's memory and graph hold"
    : "all that this store holds about them";
const notErasable = ({ agent }) =>
  agent
    ? ""
    : "A memory or graph that is kept elsewhere is not touched. For those, start the studio with the agent.";

function NoUser({ forgotten, none, overview }) {
  const [title, advice] = forgotten
    ? [
        overview.agent ? "The user is forgotten" : "The user is erased from this store",
        `That erased ${erasable(overview)}. ${notErasable(overview)}`,
      ]
    : none
      ? ["No users yet", "A user appears once the agent has run with their user_id."]
      : ["Choose a user", "See what is remembered about them, and what a prompt would recall."];
  return html`<${Empty} icon="users" title=${title}>${advice}<//>`;
}

function User({ id, overview }) {
  const [filter, setFilter] = useState({ facts: "", past: false });
  const { data: user, error } = useData("user", { user_id: id, ...filter }, 5);
  return html`
    <${Scroller} ready=${user}>
      <div class="page">
        <header class="person">
          <h2 class="clip">${id}</h2>
          ${overview.agent && html`<button onClick=${() => go("chat", newChat(id))}>Chat as this user</button>`}
          <a class="button" href=${to("runs", { user_id: id })}>Their runs</a>
          <${Forget} id=${id} overview=${overview} />
        </header>
        ${overview.forgetting.includes(id) && html`<${Erasing} />`}
        <${Problem} error=${error} />
        ${
          user &&
          html`
            <${Graph} user=${user} onFilter=${(change) => setFilter({ ...filter, ...change })} />
            ${(user.has_memory || user.has_graph) && html`<${Recall} id=${id} user=${user} />`}
            <div class="split">
              <${Notes} id=${id} user=${user} />
              <${Sessions} id=${id} canChat=${overview.agent} />
            </div>
          `
        }
      </div>
    <//>
  `;
}

function Recall({ id, user }) {
  const known = `${user.fact_count} ${user.notes?.map((note) => note.id)}`;
  const [{ data: found, error }, recall] = useAction("recall", known);
  function search(event) {
    event.preventDefault();
    recall({ user_id: id, prompt: event.target.prompt.value });
  }
  const blocks = found && [found.memory, found.graph].filter(Boolean);
  return html`
    <section class="stack" aria-label="Recall">
      <h2>What would be recalled</h2>
      <form class="row" onSubmit=${search}>
        <input
          name="prompt"
          required
          autocomplete="off"
          aria-label="A prompt to try"
          placeholder="Type a prompt to see what the model would be told"
        />
        <button>Search</button>
      </form>
      <${Problem} error=${error} />
      ${blocks?.map((text) => html`<${Block} text=${text} />`)}
      ${blocks?.length === 0 && html`<p class="faint">Nothing would be recalled for that.</p>`}
    </section>
  `;
}

function Notes({ id, user: { notes, has_memory, more_notes } }) {
  const why = !has_memory
    ? "This agent has no memory. Give it memory=True."
    : notes
      ? "Nothing is remembered yet. Notes are taken from what this user says."
      : "This memory cannot be listed. Search it above.";
  return html`
    <section class="stack" aria-label="Memory">
      <h2>Memory ${more_notes && html`<small>the newest ${notes.length} notes</small>`}</h2>
      ${
        notes?.length
          ? html`
              <ul class="card list" tabindex="0">
                ${notes.map((note) => html`<${Note} key=${note.id} user_id=${id} note=${note} />`)}
              </ul>
            `
          : html`<p class="faint">${why}</p>`
      }
    </section>
  `;
}

function Note({ user_id, note }) {
  const dialog = useRef();
  const [{ busy, error }, remove] = useAction("delete-note");
  async function confirm() {
    if ((await remove({ user_id, id: note.id })).data) dialog.current?.close();
    refresh();
  }
  return html`
    <li>
      <span><${Text} text=${note.text} /></span>
      <div class="details">
        <${When} time=${note.said_at} />
        ${note.run_id && html`<a href=${to("run", { id: note.run_id })}>Open run</a>`}
        <button class="link" onClick=${() => dialog.current.showModal()}>Delete…</button>
      </div>
      <dialog ref=${dialog} aria-label="Delete this note?">
        <h2>Delete this note?</h2>
        <p>
          It will not be recalled again. Facts that came only from it go too, if the graph is in the
          same store. The message stays in its session.
        </p>
        <${Problem} error=${error} />
        <footer>
          <button onClick=${() => dialog.current.close()}>Cancel</button>
          <button class="primary danger" disabled=${busy} onClick=${confirm}>Delete note</button>
        </footer>
      </dialog>
    </li>
  `;
}

function Sessions({ id, canChat }) {
  const [page, setPage] = useState(0);
  const { data, error } = useData("sessions", { user_id: id, page }, 5);
  const row = (session) => html`
    <li key=${session.id}>
      <span class="clip" title=${session.id}><${Title} session=${session} /></span>
      <div class="details">
        <time>${dated(session)}</time>
        <a href=${to("runs", { user_id: id, session_id: session.id })}>Runs</a>
        ${
          canChat &&
          html`
            ${!session.id.startsWith("run:") && html`<a href=${to("chat", { user: id, id: session.id })}>Continue</a>`}
            <${SaveCase} kind="link" user_id=${id} session_id=${session.id} />
          `
        }
      </div>
    </li>
  `;
  return html`
    <section class="stack" aria-label="Sessions">
      <h2>Sessions</h2>
      <${Problem} error=${error} />
      ${data?.sessions?.length > 0 && html`<ul class="card list">${data.sessions.map(row)}</ul>`}
      ${data?.sessions?.length === 0 && html`<p class="faint">No sessions.</p>`}
      <${Paging} page=${page} more=${data?.more} onPage=${setPage} />
    </section>
  `;
}

/** The store cannot say how much is left, so this shows only that the work goes on. */
function Erasing() {
  const [seconds, setSeconds] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setSeconds((seconds) => seconds + 1), 1000);
    return () => clearInterval(timer);
  }, []);
  return html`
    <div class="stack">
      <progress aria-label="Erasing" />
      <p class="faint">
        Erasing${seconds > 0 && `, ${seconds} s so far`}. A large SQLite file takes a while, since
        it is rewritten. This goes on if you leave the page.
      </p>
    </div>
  `;
}

function Forget({ id, overview }) {
  const dialog = useRef();
  const [{ busy, error }, erase] = useAction("forget");
  async function forget() {
    // Unless another page has been opened meanwhile.
    if ((await erase({ user_id: id })).data && dialog.current) go("users", { forgotten: 1 });
    refresh();
  }
  return html`
    <button class="danger" onClick=${() => dialog.current.showModal()}>Forget…</button>
    <dialog ref=${dialog} aria-labelledby="forget">
      <h2 id="forget">Forget ${id}?</h2>
      <p>This erases ${erasable(overview)}. It cannot be undone. ${notErasable(overview)}</p>
      ${busy && html`<${Erasing} />`}
      <${Problem} error=${error} />
      <footer>
        <button onClick=${() => dialog.current.close()}>${busy ? "Close" : "Cancel"}</button>
        <button class="primary danger" disabled=${busy} onClick=${forget}>Forget this user</button>
      </footer>
    </dialog>
  `;
}
