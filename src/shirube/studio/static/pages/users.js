// What is kept about each user.
import { useRef, useState } from "preact/hooks";
import { post, refresh, useData } from "../api.js";
import { chat, open } from "../conversation.js";
import { counted } from "../format.js";
import { Block, Empty, Problem, Text, When, html, moveBetweenRows } from "../parts.js";
import { go, to } from "../route.js";
import { Graph } from "./graph.js";

export function Users({ overview, parameters: { id, forgotten } }) {
  const [prefix, setPrefix] = useState("");
  const { data, error } = useData("users", { prefix });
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
      <div class="scroller" key=${id}>
        <${Problem} error=${error} />
        ${
          id
            ? html`<${User} id=${id} overview=${overview} />`
            : data && html`<${NoUser} forgotten=${forgotten} none=${nobody && !prefix} />`
        }
      </div>
    </div>
  `;
}

function NoUser({ forgotten, none }) {
  const [title, advice] = forgotten
    ? ["The user is forgotten", "Their sessions, runs, approvals, memory and graph are erased."]
    : none
      ? ["No users yet", "A user appears once the agent has run with their user_id."]
      : ["Choose a user", "See what is remembered about them, and what a prompt would recall."];
  return html`<${Empty} icon="users" title=${title}>${advice}<//>`;
}

function User({ id, overview }) {
  const { data: user, error } = useData("user", { user_id: id }, 5);
  function chatAs(session) {
    open(id, session);
    go("chat");
  }
  return html`
    <div class="page">
      <header class="person">
        <h2 class="clip">${id}</h2>
        ${overview.agent && html`<button onClick=${() => chatAs()}>Chat as this user</button>`}
        <a class="button" href=${to("runs", { user_id: id })}>Their runs</a>
        <${Forget} id=${id} />
      </header>
      <${Problem} error=${error} />
      ${
        user &&
        html`
          <${Graph} user=${user} />
          ${(user.has_memory || user.has_graph) && html`<${Recall} id=${id} />`}
          <div class="split">
            <${Notes} user=${user} />
            <${Sessions} id=${id} user=${user} onOpen=${overview.agent && chatAs} />
          </div>
        `
      }
    </div>
  `;
}

function Recall({ id }) {
  const [{ found, error }, setOutcome] = useState({});
  const latest = useRef();
  async function search(event) {
    event.preventDefault();
    const asked = (latest.current = { user_id: id, prompt: event.target.prompt.value });
    const outcome = await post("recall", asked)
      .then(async (response) => ({ found: await response.json() }))
      .catch((error) => ({ error }));
    if (latest.current === asked) setOutcome(outcome);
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

function Notes({ user: { notes, has_memory, more_notes } }) {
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
                ${notes.map(
                  (note) => html`
                    <li>
                      <span><${Text} text=${note.text} /></span><${When} time=${note.said_at} />
                    </li>
                  `,
                )}
              </ul>
            `
          : html`<p class="faint">${why}</p>`
      }
    </section>
  `;
}

const Sessions = ({ id, user: { sessions, session_count }, onOpen }) => html`
  <section class="stack" aria-label="Sessions">
    <h2>
      Sessions${" "}
      ${session_count > sessions.length && html`<small>${sessions.length} of ${session_count}</small>`}
    </h2>
    ${
      sessions.length
        ? html`
            <ul class="card list">
              ${sessions.map(
                (session) => html`
                  <li key=${session.id}>
                    <span>
                      <a href=${to("runs", { user_id: id, session_id: session.id })}
                        >${session.id}</a
                      > </span
                    ><small>${counted(session.length, "message")}</small>
                    <${When} time=${session.updated_at} />
                    ${
                      onOpen &&
                      html`<button class="link" onClick=${() => onOpen(session.id)}>
                        Continue
                      </button>`
                    }
                  </li>
                `,
              )}
            </ul>
          `
        : html`<p class="faint">No sessions.</p>`
    }
  </section>
`;

function Forget({ id }) {
  const dialog = useRef();
  const [{ busy, error }, setState] = useState({});
  async function forget() {
    setState({ busy: true });
    try {
      await post("forget", { user_id: id });
      go("users", { forgotten: 1 });
    } catch (error) {
      setState({ error });
    }
    if (chat.user === id) open(id); // The chat holds a copy of what they said.
    refresh();
  }
  return html`
    <button class="danger" onClick=${() => dialog.current.showModal()}>Forget…</button>
    <dialog ref=${dialog} aria-labelledby="forget">
      <h2 id="forget">Forget ${id}?</h2>
      <p>
        This erases their sessions, runs, approvals, personal data, memory and graph. It cannot be
        undone.
      </p>
      <${Problem} error=${error} />
      <footer>
        <button onClick=${() => dialog.current.close()}>Cancel</button>
        <button class="primary danger" disabled=${busy} onClick=${forget}>Forget this user</button>
      </footer>
    </dialog>
  `;
}
