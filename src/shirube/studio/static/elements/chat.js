// The customer's chat, with what a developer needs besides: each step, and staff's decisions.

import { Panel } from "../../../frontend/static/chat/panel.js";
import { Api } from "../../../frontend/static/shared/api.js";
import { button, h } from "../../../frontend/static/shared/dom.js";
import { requestCard } from "../../../frontend/static/shared/request.js";
import { visible } from "../format.js";
import { progressText, stepRow } from "./steps.js";

const POLL_MS = 1000;

export class StudioPanel extends Panel {
  constructor(host, base, signal) {
    super(host, base, signal);
    this.studio = new Api(new URL(".", base).href, this.session.api.headers);
    this.signal = signal;
    this.details = { steps: [], requests: [], progress: null };
    this.heardAt = Date.now();
    this.composer.element.prepend(this.escalateButton);
    this.keepDraft();

    const stopOnEscape = (event) => {
      if (event.key !== "Escape" || event.isComposing || event.target.closest("dialog")) return;
      if (this.session.feed.state.status !== "working") return;
      event.preventDefault();
      this.post("stop");
    };
    addEventListener("keydown", stopOnEscape, { signal, capture: true });
    queueMicrotask(() => this.focus());
  }

  /** A half-written message survives a look at another page. */
  keepDraft() {
    const key = `draft ${this.host.getAttribute("user")} ${this.session.id}`;
    queueMicrotask(() => (this.composer.text = sessionStorage.getItem(key) ?? ""));
    const save = () =>
      this.composer.text
        ? sessionStorage.setItem(key, this.composer.text)
        : sessionStorage.removeItem(key);
    this.signal.addEventListener("abort", save);
    addEventListener("pagehide", save, { signal: this.signal });
  }

  announce(update) {
    super.announce(update);
    this.heardAt = Date.now();
    if (update.type !== "text.streamed") this.loadDetails();
  }

  draw() {
    const { messages, pending } = this.session.feed.state;
    // Reading the conversation again, or reading earlier messages, makes no update.
    if (messages !== this.drawn?.messages || pending !== this.drawn?.pending) this.loadDetails();
    this.drawn = { messages, pending };
    super.draw();
  }

  /** One request at a time, and another afterwards if anything has changed meanwhile. */
  async loadDetails() {
    this.outdated = true;
    if (this.loading || this.signal.aborted) return;
    clearTimeout(this.timer);
    this.loading = true;
    let failed = false;
    while (this.outdated && !failed) {
      this.outdated = false;
      const query = {
        user_id: this.host.getAttribute("user-id") || null,
        session_id: this.session.id,
        messages: this.session.feed.state.messages.length + 10,
      };
      try {
        this.details = await this.studio.json("GET", "/steps", { query, signal: this.signal });
      } catch {
        failed = true; // The feed says so if the studio is down.
      }
      this.redraw();
    }
    this.loading = false;
    const isBusy = this.details.steps.some(({ status }) => status === "running");
    if (failed || isBusy || this.session.feed.state.status === "working")
      this.timer = setTimeout(() => this.loadDetails(), POLL_MS);
  }

  rowsAfter(message) {
    const { feed, unsent } = this.session;
    if (!message && feed.loaded && !feed.state.messages.length && !unsent.length) {
      return [["welcome", 0, () => this.welcome()]];
    }
    const after = message?.id ?? null;
    return this.details.steps
      .filter((step) => step.after === after)
      .map((step, index) => [`step ${after} ${index}`, step, stepRow]);
  }

  welcome() {
    return h(
      "div",
      { class: "welcome" },
      h("h2", {}, `Say something to ${this.host.getAttribute("agent")}`),
      h("p", {}, "Tools, handoffs and guardrails appear as they happen."),
      h("p", {}, "These are real runs: tools act, and models are paid for."),
    );
  }

  requestRow(request) {
    if (request.kind === "external") return [request.id, request, () => this.externalCard(request)];
    if (request.kind !== "approval") return super.requestRow(request);
    // An approver must see the real values, and the feed has them only as the user may see them.
    const real = this.details.requests.find(({ id }) => id === request.id);
    return real && [request.id, real, () => this.approvalCard(real)];
  }

  approvalCard({ id, tool, arguments: values, reason: why }) {
    const path = `/approvals/${encodeURIComponent(id)}`;
    const decide = (approved) =>
      this.answer(choices, () =>
        this.studio.json("POST", path, {
          body: { approved, reason: (!approved && reason.value.trim()) || null },
        }),
      );
    const reason = h("input", {
      class: "grow",
      "aria-label": "Reason for denying",
      placeholder: "Reason, if you deny it",
      onkeydown: ({ key, isComposing }) =>
        key === "Enter" && !isComposing && reason.value.trim() && decide(false),
    });
    // The second half of a double click may land on the next request, which has moved up.
    const choice = (text, approved, attributes) =>
      button(text, ({ detail }) => detail > 1 || decide(approved), attributes);
    const choices = h(
      "div",
      { class: "row choices" },
      reason,
      choice("Deny", false),
      choice("Approve", true, { class: "primary" }),
    );
    const rows = values.flatMap(([name, text]) => [
      h("dt", {}, visible(name)),
      h("dd", { class: "plain" }, visible(text)),
    ]);
    return h(
      "div",
      { class: "request approval", role: "group", "aria-label": `Approval for ${tool}` },
      h("b", {}, h("code", {}, visible(tool)), " needs approval"),
      rows.length && h("dl", {}, rows),
      h("small", {}, why),
      choices,
    );
  }

  /** No page of the studio has a handler for an external tool, so its result is typed. */
  externalCard(request) {
    const post = (action, body) =>
      this.answer(choices, () =>
        this.session.feed.routes.post(action, { request_id: request.id, ...body }),
      );
    const resolve = () => post("resolve", { result: result.value });
    const result = h("input", {
      class: "grow",
      "aria-label": "Result",
      placeholder: "Its result",
      onkeydown: ({ key, isComposing }) => key === "Enter" && !isComposing && resolve(),
    });
    const choices = h(
      "div",
      { class: "row choices" },
      result,
      button("Withdraw", () => post("withdraw")),
      button("Give result", resolve, { class: "primary" }),
    );
    return requestCard(request, this.t, "This tool runs in the user's app", choices);
  }

  /** The card stays, disabled, until the feed says that its request is closed. */
  async answer(choices, work) {
    for (const each of choices.children) each.disabled = true;
    this.transcript.scrollToEnd();
    this.focus();
    if (await this.attempt(work)) return;
    for (const each of choices.children) each.disabled = false;
    this.session.feed.start();
  }

  bannerRows(feed) {
    const silence = (Date.now() - this.heardAt) / 1000;
    const { status, draft } = feed.state;
    const text =
      status === "working" && !feed.error && progressText(this.details.progress, draft, silence);
    const progress = text && ["progress", text, () => h("div", { class: "banner" }, text)];
    return [progress, ...super.bannerRows(feed)];
  }

  explain(error) {
    if (error.status) return error.message;
    return "The studio did not answer, so that may not have happened. Is it still running?";
  }
}
