// The frame: navigation and the theme.
import { render } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { useData } from "./api.js";
import { Shortcuts } from "./keyboard.js";
import { Approvals } from "./pages/approvals.js";
import { Chat } from "./pages/chat.js";
import { Run } from "./pages/run.js";
import { Runs } from "./pages/runs.js";
import { Users } from "./pages/users.js";
import { Empty, Icon, Problem, html } from "./parts.js";
import { to, useRoute } from "./route.js";

const PAGES = { chat: Chat, runs: Runs, run: Run, approvals: Approvals, users: Users };
const SECTIONS = { chat: "Chat", runs: "Runs", approvals: "Approvals", users: "Users" };
const THEMES = ["system", "light", "dark"];

function Studio() {
  const [asked, parameters] = useRoute();
  const { data: overview, error } = useData("overview", {}, 5);
  const page = Object.hasOwn(PAGES, asked) ? asked : overview?.agent ? "chat" : "runs";
  const section = page === "run" ? "runs" : page;
  useEffect(() => {
    document.title = `${SECTIONS[section]} · Shirube studio`;
  }, [section]);

  if (error && (error.status === 401 || !overview)) {
    const title = error.status === 401 ? "This page needs its token" : "Nothing to show";
    return html`<main><${Empty} icon="guardrail" title=${title}>${error.message}<//></main>`;
  }
  if (!overview) return null;
  return html`
    <${Sidebar} overview=${overview} section=${section} />
    <main key=${page}>
      <${Problem} error=${error} />
      <${PAGES[page]} overview=${overview} parameters=${parameters} />
    </main>
  `;
}

const Sidebar = ({ overview: { agent, store, pending }, section }) => html`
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
            <kbd aria-hidden="true">${index + 1}</kbd>
          </a>
        `,
      )}
    </nav>
    <dl class="about">
      <dt>Agent</dt>
      <dd>${agent ?? "None: inspecting only"}</dd>
      <dt>Store</dt>
      <dd title=${store}>${store?.split("?")[0].split(/[\\/]/).pop() ?? "In memory"}</dd>
    </dl>
    <div class="settings">
      <${Shortcuts} pages=${Object.keys(SECTIONS)} />
      <${Theme} />
    </div>
  </header>
`;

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
