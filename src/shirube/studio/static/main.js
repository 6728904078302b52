// The frame: navigation and the theme.
import { render } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { listTenants, query, tenant, useData } from "./api.js";
import { Shortcuts } from "./keyboard.js";
import { Approvals } from "./pages/approvals.js";
import { Chat } from "./pages/chat.js";
import { Evals } from "./pages/evals.js";
import { Inbox } from "./pages/inbox.js";
import { Knowledge } from "./pages/knowledge.js";
import { Run } from "./pages/run.js";
import { Runs } from "./pages/runs.js";
import { Users } from "./pages/users.js";
import { Empty, Icon, Problem, html } from "./parts.js";
import { to, useRoute } from "./route.js";

const MENU = { Chat, Runs, Approvals, Users, Inbox, Knowledge, Evals };
const SECTIONS = Object.fromEntries(Object.keys(MENU).map((name) => [name.toLowerCase(), name]));
const THEMES = ["system", "light", "dark"];

function Studio() {
  const [asked, parameters] = useRoute();
  const { data: overview, error } = useData("overview", {}, 5);
  const isPage = asked === "run" || Object.hasOwn(SECTIONS, asked);
  const page = isPage ? asked : overview?.agent ? "chat" : "runs";
  const section = page === "run" ? "runs" : page;
  useEffect(() => {
    document.title = `${SECTIONS[section]} · Shirube studio`;
  }, [section]);

  if (error && (error.status === 401 || !overview)) {
    const title = error.status === 401 ? "This page needs its token" : "Nothing to show";
    return html`
      <main>
        <${Empty} icon="guardrail" title=${title}>
          ${error.message} ${tenant && error.status !== 401 && html`<a href="./">Leave this tenant</a>`}
        <//>
      </main>
    `;
  }
  if (!overview) return null;
  return html`
    <${Sidebar} overview=${overview} section=${section} />
    <main key=${page + overview.launch}>
      <${Problem} error=${error} />
      <${page === "run" ? Run : MENU[SECTIONS[page]]} overview=${overview} parameters=${parameters} />
    </main>
  `;
}

const Sidebar = ({ overview: { agent, store, pending, escalated }, section }) => html`
  <header class="sidebar">
    <div class="brand"><img src="icon.svg" alt="" /><b>Shirube</b><span>studio</span></div>
    <nav aria-label="Pages">
      ${Object.entries(SECTIONS).map(
        ([page, name], index) => html`
          <a
            href=${to(page)}
            aria-current=${page === section ? "page" : null}
            aria-keyshortcuts=${index + 1}
          >
            <${Icon} name=${page} />${name}
            ${page === "approvals" && pending > 0 && html`<span class="tally">${pending}</span>`}
            ${page === "inbox" && escalated > 0 && html`<span class="tally">${escalated}</span>`}
            <kbd aria-hidden="true">${index + 1}</kbd>
          </a>
        `,
      )}
    </nav>
    <${Tenant} />
    <dl class="about">
      <dt>Agent</dt>
      <dd>${agent ?? "None: inspecting only"}</dd>
      <dt>Store</dt>
      <dd title=${store}>${store ? fileName(store) : "In memory"}</dd>
    </dl>
    <div class="settings">
      <${Shortcuts} pages=${Object.keys(SECTIONS)} />
      <${Theme} />
    </div>
  </header>
`;

// A tenant's file is in a folder beside its store's.
const fileName = (store) =>
  store
    .split(/\?|\.tenants[\\/]/)[0]
    .split(/[\\/]/)
    .pop();

function Tenant() {
  const [names, setNames] = useState([]);
  useEffect(() => {
    // The overview's request reports a failure.
    const load = () => document.hidden || listTenants().then(({ tenants }) => setNames(tenants), Boolean);
    const timer = setInterval(load, 15_000);
    load();
    return () => clearInterval(timer);
  }, []);
  // What the address names of one tenant means nothing in another, so only the page is kept.
  function choose({ target }) {
    const page = location.hash.replace(/\?.*/, "").replace(/^#run$/, "#runs");
    location.assign(location.pathname + query({ tenant: target.value }) + page);
  }
  // One that has been dropped stays while it is chosen, so that there is a way to leave it.
  const choices = tenant && !names.includes(tenant) ? [tenant, ...names] : names;
  return (
    choices.length > 0 &&
    html`
      <label class="tenant">
        <span>Tenant</span>
        <select aria-label="Tenant" value=${tenant} onChange=${choose}>
          <option value="">No tenant</option>
          ${choices.map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
        </select>
      </label>
    `
  );
}

function Theme() {
  const [theme, setTheme] = useState(localStorage.theme ?? "system");
  useLayoutEffect(() => {
    localStorage.theme = document.documentElement.dataset.theme = theme;
  }, [theme]);
  const next = () => setTheme(THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
  return html`
    <button class="quiet" onClick=${next} aria-label="Theme: ${theme}">
      <${Icon} name="theme" /><span>Theme: ${theme}</span>
    </button>
  `;
}

render(html`<${Studio} />`, document.getElementById("studio"));
