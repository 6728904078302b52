// The chat as the customer sees it. It draws a `ChatSession`, and turns clicks into requests.

import { Composer } from "../shared/composer.js";
import {
  button,
  h,
  icon,
  iconButton,
  languageOf,
  oncePerFrame,
  setText,
  sync,
} from "../shared/dom.js";
import { markdown } from "../shared/markdown.js";
import { translator } from "../shared/texts.js";
import { noticeText, TranscriptView } from "../shared/transcript.js";
import { History } from "./history.js";
import { Attachments } from "./images.js";
import { promptOf } from "./outbox.js";
import { pendingCard, unsentMessage } from "./pending.js";
import { ChatSession } from "./session.js";
import { TEXTS } from "./texts.js";

export class Panel {
  /** `host` is the `<shirube-chat>`. All stops when `signal` is aborted. */
  constructor(host, base, signal) {
    const t = translator(TEXTS, host.texts);
    Object.assign(this, { host, t, redraw: oncePerFrame(() => this.draw()) });
    const changed = () => {
      // Not in `draw`, since a tab that is out of sight has no frames.
      queueMicrotask(() => this.runExternalTools());
      this.redraw();
    };
    this.session = new ChatSession(host, base, signal, {
      changed,
      updated: (update) => this.announce(update),
    });

    const shared = { language: languageOf(host), attempt: (work) => this.attempt(work) };
    const deleted = (id) => this.session.forget(id);
    this.history = new History(t, this.session.api, {
      ...shared,
      open: (id) => this.open(id),
      deleted,
    });
    this.transcript = new TranscriptView(t, {
      ...shared,
      own: "user",
      actions: (message) => this.actionsFor(message),
    });
    this.attachments = new Attachments(t, (name, values) => this.complain(t(name, values)));
    this.stopButton = iconButton(
      "stop",
      t("stop"),
      () => this.post("stop").then(() => this.focus()),
      { hidden: true },
    );
    const takesImages = !host.hasAttribute("no-images");
    const controls = {
      before: takesImages ? this.attachments.controls : [],
      after: this.stopButton,
    };
    this.composer = new Composer(t, (text) => this.submit(text), controls);
    this.banners = h("div", { role: "status" });
    this.speech = h("div", { class: "unseen", "aria-live": "polite" });
    this.body = h("div", { class: "body" }, this.transcript.element);
    this.footer = h("div", {}, this.attachments.element, this.composer.element);
    const parts = [
      this.header(),
      this.body,
      this.history.element,
      this.banners,
      this.footer,
      this.speech,
    ];
    this.element = h("section", { class: "panel", part: "panel", "aria-label": t("title") }, parts);
    if (takesImages) this.takeDroppedImages();
  }

  header() {
    const { t } = this;
    const escalate = () => {
      this.session.begin();
      this.post("escalate", { reason: t("escalateReason") });
    };
    this.subtitle = h("small", { class: "clip" });
    this.escalateButton = iconButton("person", t("escalate"), escalate, { hidden: true });
    this.historyButton = iconButton(
      "history",
      t("history"),
      () => this.showHistory(this.history.element.hidden),
      { "aria-pressed": "false" },
    );
    return h(
      "header",
      { class: "row", part: "header" },
      h("slot", { name: "logo" }, h("div", { class: "avatar" }, icon("chat"))),
      h("div", { class: "grow" }, h("h2", { class: "clip" }, t("title")), this.subtitle),
      this.escalateButton,
      this.historyButton,
      iconButton("plus", t("newChat"), () => this.open()),
      iconButton("close", t("close"), () => (this.host.open = false)),
    );
  }

  takeDroppedImages() {
    const take = (event) => {
      const { files } = event.clipboardData ?? event.dataTransfer;
      // Word and Excel copy a picture of the text along with the text.
      if (!files.length || event.clipboardData?.getData("text")) return;
      event.preventDefault();
      this.attachments.add(files);
    };
    this.element.addEventListener("paste", take);
    this.element.addEventListener("drop", take);
    this.element.addEventListener(
      "dragover",
      (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
    );
  }

  draw() {
    const { t, session } = this;
    const { feed, unsent } = session;
    const { status, pending, messages, earlier } = feed.state;
    const isEmpty = !messages.length && !unsent.length && (feed.loaded || !feed.started);
    this.transcript.show(feed, {
      rowsAfter: (message) => this.rowsAfter(message),
      before: [
        ...this.rowsAfter(null),
        !earlier &&
          t("greeting") && [
            "greeting",
            0,
            () => this.transcript.message({ role: "assistant", text: t("greeting") }),
          ],
        isEmpty &&
          this.host.hasAttribute("suggestions") && ["suggestions", 0, () => this.suggestions()],
      ],
      after: [
        this.retryRow(feed.state),
        ...pending.map((request) => this.requestRow(request)),
        ...unsent.map((entry) => [
          `unsent ${entry.id}`,
          entry,
          () => unsentMessage(entry, t, session.outbox),
        ]),
      ],
    });
    const isEscalated = status.endsWith("staff");
    setText(this.subtitle, status === "with_staff" ? feed.state.staff : t("subtitle"));
    this.stopButton.hidden = status !== "working";
    this.escalateButton.hidden = isEscalated || !this.host.hasAttribute("escalation");
    this.transcript.element.classList.toggle("escalated", isEscalated);
    sync(this.banners, this.bannerRows(feed));
  }

  /** The studio's chat shows the steps that followed a message or, for null, came before all. */
  rowsAfter() {
    return [];
  }

  requestRow(request) {
    const answer = (action, { id }) =>
      this.post(action, { request_id: id }).finally(() => this.focus());
    return [request.id, request, () => pendingCard(request, this.t, answer)];
  }

  bannerRows(feed) {
    const { t, complaint, editing } = this;
    const { error, state } = feed;
    const banner = (key, text, { label, action, kind = "" } = {}) => {
      const draw = () =>
        h(
          "div",
          { class: `banner row ${kind}` },
          h("span", {}, text),
          label && button(label, action, { class: "link" }),
        );
      return [key, [text, this.session.id], draw];
    };
    const callOff = () => this.post("cancel-escalation");
    return [
      state.status === "waiting_for_staff" &&
        banner("staff", t("waitingForStaff"), { label: t("cancel"), action: callOff }),
      state.status === "with_staff" &&
        banner("staff", t("withStaff", { name: state.staff ?? "" }), {
          label: t("leaveStaff"),
          action: callOff,
        }),
      editing &&
        banner("editing", t("editing"), { label: t("cancel"), action: () => this.edit(null) }),
      error?.retryable === false
        ? banner("feed", this.explain(error), {
            label: t("retry"),
            action: () => feed.start(),
            kind: "error",
          })
        : error && banner("feed", t("reconnecting"), { kind: "error" }),
      complaint && banner("complaint", complaint, { kind: "error" }),
    ];
  }

  /** After a failure, the last message can be taken back and sent again. */
  retryRow({ messages, status }) {
    const asked = messages.findLast(({ role }) => role === "user");
    const hasFailed = status === "idle" && messages.at(-1)?.code === "failed";
    if (!hasFailed || !asked || asked.attachments.length || this.session.unsent.length) return null;
    const retry = async ({ target }) => {
      target.disabled = true;
      await this.replace(asked, asked.text);
      target.disabled = false;
      this.focus();
    };
    return ["retry", asked.id, () => button(this.t("retry"), retry, { class: "again" })];
  }

  suggestions() {
    const texts = this.host.jsonAttribute("suggestions") ?? [];
    const ask = (text) => this.submit(text).then(() => this.focus());
    return h(
      "div",
      { class: "suggestions row" },
      texts.map((text) => button(text, () => ask(text))),
    );
  }

  actionsFor(message) {
    const { t } = this;
    if (message.role === "user")
      return !message.attachments.length && iconButton("edit", t("edit"), () => this.edit(message));
    const rate = (name, score) =>
      iconButton(name, t(name), () => this.post("rate", { message_id: message.id, score }), {
        "aria-pressed": `${message.rating === score}`,
      });
    return [rate("good", 1), rate("bad", -1)];
  }

  edit(message) {
    if (!this.editing) this.setAside = this.composer.text;
    this.editing = message;
    this.composer.text = message ? message.text : this.setAside;
    this.focus();
    this.redraw();
  }

  async submit(text) {
    await this.attachments.loading;
    const { images } = this.attachments;
    if (!text && !images.length) return false;
    if (!this.editing) this.send(text, images);
    else if (!(await this.replace(this.editing, promptOf(text, images)))) return false;
    this.editing = null;
    // One that was attached while an edit was on its way has not been sent.
    this.attachments.show(this.attachments.images.filter((image) => !images.includes(image)));
    this.redraw();
    return true;
  }

  send(text, images = []) {
    this.complain(null);
    this.session.send(text, images);
    this.transcript.scrollToEnd();
  }

  /** Not through the outbox: sent much later, it would take back what the customer said since. */
  replace({ id }, prompt) {
    this.transcript.scrollToEnd();
    return this.post("messages", { prompt, replaces: id });
  }

  open(id) {
    if (this.editing) this.edit(null);
    this.session.open(id);
    this.showHistory(false);
    this.transcript.scrollToEnd();
    this.focus();
  }

  showHistory(shown) {
    this.complain(null);
    this.body.hidden = this.footer.hidden = shown;
    this.history.element.hidden = !shown;
    this.historyButton.setAttribute("aria-pressed", shown);
    if (shown) this.history.load();
  }

  focus() {
    (this.footer.hidden ? this.historyButton : this.composer.input).focus({ preventScroll: true });
  }

  runExternalTools() {
    const { feed, external } = this.session;
    const tools = this.host.tools ?? {};
    for (const request of feed.state.pending) {
      if (request.kind !== "external" || !Object.hasOwn(tools, request.tool)) continue;
      external.run(request, tools[request.tool], feed.routes, (error) =>
        this.complain(this.explain(error)),
      );
    }
  }

  /** Tell a screen reader, and the page, of what is new. An answer is read out once it is whole. */
  announce(update) {
    const { message, request } = update;
    if (request) this.say(this.t(`request.${request.kind}`));
    else if (message?.role === "notice") this.say(noticeText(message, this.t));
    else if (message && message.role !== "user") this.say(markdown(message.text).textContent);
    this.host.dispatchEvent(new CustomEvent("shirube-update", { detail: update, bubbles: true }));
  }

  say(text) {
    const line = h("p", {}, text);
    this.speech.append(line);
    setTimeout(() => line.remove(), 5000);
  }

  post(action, body) {
    return this.attempt(() => this.session.feed.routes.post(action, body));
  }

  /** Whether `work` succeeded. If not, the customer is told why. */
  async attempt(work) {
    this.complain(null);
    try {
      await work();
      return true;
    } catch (error) {
      this.complain(this.explain(error));
      return false;
    }
  }

  explain({ code }) {
    return this.t(`error.${code}`) ?? this.t("error");
  }

  complain(text) {
    this.complaint = text;
    this.redraw();
  }
}
