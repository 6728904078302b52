// Try the agent as any user. The conversation itself is `<studio-chat>`, in elements/.
import { useLayoutEffect, useState } from "preact/hooks";
import { headers, refresh, tenant, useData } from "../api.js";
import { Empty, Problem, html, moveBetweenRows } from "../parts.js";
import { go, replace, to } from "../route.js";
import { SaveCase } from "./case.js";
import { Paging, Title, dated } from "./sessions.js";

export const newChat = (user) => ({ user, id: `studio-${crypto.randomUUID().slice(0, 8)}` });

export const NoAgent = ({ title, icon, purpose }) => html`
  <header class="top"><h1>${title}</h1></header>
  <${Empty} icon=${icon} title="No agent to talk to">
    This studio only inspects a store. To ${purpose}, start it with${" "}
    <code>shirube studio agent.py</code>.
  <//>
`;

export function Chat({ overview: { agent }, parameters: { user = "", id } }) {
  // The address names the conversation. Without one, this tab goes back to its last.
  useLayoutEffect(() => {
    const key = `chat ${tenant}`;
    if (id) sessionStorage[key] = JSON.stringify({ user, id });
    else if (user) replace("chat", newChat(user));
    else if (agent) replace("chat", JSON.parse(sessionStorage[key] ?? null) ?? newChat("studio"));
  }, [user, id]);
  if (!agent) return html`<${NoAgent} title="Chat" icon="chat" purpose="chat" />`;
  return id && html`<${Conversation} agent=${agent} user=${user} id=${id} />`;
}

function Conversation({ agent, user, id }) {
  const [listing, setListing] = useState(false);
  const { data } = useData("users");
  useLayoutEffect(() => setListing(false), [user, id]);
  const whose = JSON.stringify([tenant, user]);
  const setUp = (element) => {
    if (!element || element.headers) return;
    element.headers = () => ({ ...headers(), "X-Studio-User": encodeURIComponent(user) });
    element.texts = {
      greeting: "",
      placeholder: `Message ${agent}`,
      stop: "Stop",
      reconnecting: "The studio is not answering. Trying again…",
      "error.config_error": "The agent could not take this message.",
    };
    element.addEventListener("shirube-update", ({ detail: { type } }) => {
      if (type === "status.changed" || type === "messages.removed") refresh();
    });
  };
  return html`
    <header class="top">
      <h1>Chat</h1>
      <label class="inline">
        User
        <input
          key=${user}
          defaultValue=${user}
          list="users"
          placeholder="No user"
          onChange=${({ target }) => go("chat", newChat(target.value.trim()))}
        />
      </label>
      <datalist id="users">${data?.users?.map((id) => html`<option value=${id} />`)}</datalist>
      <button class="past" aria-pressed=${listing} onClick=${() => setListing(!listing)}>
        Sessions
      </button>
      <${SaveCase} key=${whose + id} user_id=${user} session_id=${id} />
      <button onClick=${() => go("chat", newChat(user))}>New session</button>
    </header>
    <div class="conversations ${listing ? "listing" : ""}">
      <${Sessions} key=${user} user=${user} id=${id} />
      <studio-chat
        key=${whose + id}
        ref=${setUp}
        data-slash
        api="api/as-user"
        agent=${agent}
        user=${whose}
        user-id=${user}
        conversation=${id}
        escalation=""
      />
    </div>
  `;
}

function Sessions({ user, id }) {
  const [page, setPage] = useState(0);
  const { data, error } = useData("sessions", { user_id: user, page }, 5);
  return html`
    <nav aria-label="Sessions" onKeyDown=${moveBetweenRows}>
      <${Problem} error=${error?.status && error} />
      ${data?.sessions?.map(
        (session) => html`
          <a
            key=${session.id}
            data-row
            href=${to("chat", { user, id: session.id })}
            aria-current=${session.id === id}
            title=${session.id}
          >
            <span class="clip"><${Title} session=${session} /></span>
            <small>${dated(session)}</small>
          </a>
        `,
      )}
      ${data?.sessions?.length === 0 && html`<p class="aside">No sessions yet.</p>`}
      <${Paging} page=${page} more=${data?.more} onPage=${setPage} />
    </nav>
  `;
}
