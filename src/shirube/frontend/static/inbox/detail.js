// One conversation, for staff: its transcript and approvals, and taking over, replying and handing
// back.

import { newId } from "../shared/api.js";
import { Composer } from "../shared/composer.js";
import { button, h, iconButton, oncePerFrame, setText, sync } from "../shared/dom.js";
import { Feed } from "../shared/feed.js";
import { inWords, requestCard } from "../shared/request.js";
import { TranscriptView } from "../shared/transcript.js";
import { customerName } from "./list.js";
import { groupOf, keyOf } from "./queue.js";

export class Detail {
  /** `back()` returns to the queue, on a screen too narrow for both. */
  constructor(t, queue, item, { language, back }) {
    Object.assign(this, { t, queue, key: keyOf(item), redraw: oncePerFrame(() => this.draw()) });
    this.feed = new Feed(queue.api.conversation(item.id, item.user_id));
    this.feed.addEventListener("change", this.redraw);
    this.feed.addEventListener(
      "update",
      ({ detail }) => /^(status|approval|request)\./.test(detail.type) && queue.refresh(),
    );
    this.transcript = new TranscriptView(t, {
      own: "staff",
      language,
      attempt: (work) => this.attempt(work),
    });
    this.composer = new Composer(t, (text) => this.reply(text));
    this.reason = h("small", { dir: "auto", tabindex: 0 });
    this.messages = h("div", { role: "status" });
    this.controls = h("div", { class: "controls" });
    const name = h("h2", { class: "clip", tabindex: -1 }, h("bdi", {}, customerName(item, t)));
    const header = h(
      "div",
      { class: "row top" },
      iconButton("back", t("back"), back),
      h("div", { class: "grow" }, name, this.reason),
    );
    const parts = [
      header,
      this.transcript.element,
      this.messages,
      this.controls,
      this.composer.element,
    ];
    this.element = h("section", { class: "detail", "aria-label": t("conversation") }, parts);
    this.focus = () => name.focus();
  }

  /** As the queue last had it, or nothing once it has left the queue. */
  get item() {
    return this.queue.items?.get(this.key);
  }

  /**
   * Call after each poll. Only what is escalated can be followed, so anything else is read when it
   * changes.
   */
  update() {
    const { item, feed } = this;
    const version =
      item &&
      this.queue.you.staff &&
      (item.status ? "escalated" : item.approvals.map(({ id }) => id).join());
    // A feed is refused after a hand-back, but the customer may have asked again since.
    if (version !== this.version || feed.error?.retryable === false) {
      feed.stop();
      feed.set({ error: null });
      if (version === "escalated") feed.start();
      else if (version) this.attempt(() => feed.read(this.queue.signal), true);
    }
    this.version = version;
    this.redraw();
  }

  close() {
    this.feed.stop();
    this.version = undefined;
  }

  draw() {
    const { t, item, feed, outcome } = this;
    const decidable = item?.approvals ?? [];
    const others = feed.state.pending.filter(
      ({ id }) => item?.status && !decidable.some((each) => each.id === id),
    );
    const heading = ({ decider }) => t(decider === "user" ? "customerHeading" : "pendingHeading");
    // Once it has left the queue, staff may no longer read it, and a fresh load would show nothing.
    const shown = item ? feed : new Feed();
    const note = item ? !this.queue.you.staff && "unreadable" : "closed";
    this.transcript.show(shown, {
      before: [note && [note, 0, () => h("p", { class: "notice" }, t(note))]],
      after: [
        ...others.map((request) => [
          request.id,
          request,
          () => requestCard(request, t, heading(request)),
        ]),
        ...decidable.map((request) => [
          `decide ${request.id}`,
          request,
          () => this.approvalCard(request),
        ]),
      ],
    });
    setText(this.reason, item?.reason || item?.title);
    const banner = ({ text, failed }) =>
      h("div", { class: `banner${failed ? " error" : ""}` }, text);
    const isCutOff = item && feed.error?.retryable && !this.queue.error;
    sync(this.messages, [
      outcome && ["outcome", outcome, banner],
      isCutOff && ["feed", { text: t("offline"), failed: true }, banner],
    ]);
    const group = item && groupOf(item);
    this.composer.element.hidden = group !== "yours";
    sync(this.controls, [
      item?.status && ["controls", [group, item.staff], () => this.controlsFor(group, item)],
    ]);
    if (this.isJoining && group === "yours") this.composer.input.focus();
    this.isJoining &&= group !== "yours";
  }

  controlsFor(group, { staff }) {
    const { t } = this;
    const post = (action, body) => this.attempt(() => this.feed.routes.post(action, body));
    const takeOver = async (force) => {
      this.isJoining = await post("take-over", { force });
    };
    if (group === "others")
      return h(
        "div",
        { class: "row" },
        button(t("replace", { name: staff }), () => takeOver(true)),
      );
    if (group === "waiting") {
      return h(
        "div",
        { class: "row" },
        h("small", { class: "grow" }, t("takeOverHint")),
        button(t("decline"), () => post("hand-back")),
        button(t("takeOver"), () => takeOver(false), { class: "primary" }),
      );
    }
    const note = h("input", {
      class: "grow",
      dir: "auto",
      maxlength: 2000,
      placeholder: t("note"),
      "aria-label": t("note"),
    });
    return h(
      "div",
      { class: "row" },
      note,
      button(t("handBack"), () => post("hand-back", { note: note.value.trim() || null })),
    );
  }

  approvalCard(request) {
    const { t } = this;
    const reason = h("input", {
      dir: "auto",
      maxlength: 2000,
      placeholder: t("reason"),
      "aria-label": t("reason"),
    });
    const decide = async (approved) => {
      for (const each of choices.children) each.disabled = true;
      const body = { approved, reason: (!approved && reason.value.trim()) || null };
      await this.attempt(async () => {
        const { outcome } = await this.queue.api.json(
          "POST",
          `/approvals/${encodeURIComponent(request.id)}`,
          { body },
        );
        const failed = approved && outcome !== "ok";
        const name = failed ? "approvedButFailed" : approved ? "approved" : "denied";
        this.outcome = { text: t(name, { tool: inWords(request.tool), outcome }), failed };
      });
      for (const each of choices.children) each.disabled = false;
      this.focus();
    };
    const choices = h(
      "div",
      { class: "row" },
      button(t("approve"), () => decide(true), { class: "primary" }),
      button(t("deny"), () => decide(false)),
    );
    return requestCard(
      request,
      t,
      t("approvalHeading"),
      h("small", { dir: "auto" }, request.reason),
      reason,
      choices,
    );
  }

  /**
   * The same text keeps its id until the server has confirmed it, so a second try cannot double it.
   */
  async reply(text) {
    if (!text) return false;
    if (this.unconfirmed?.text !== text) this.unconfirmed = { text, id: newId() };
    const isSent = await this.attempt(() => this.feed.routes.post("reply", this.unconfirmed));
    if (isSent) this.unconfirmed = null;
    this.transcript.scrollToEnd();
    return isSent;
  }

  /** Whether `work` succeeded. If not, the server's reason is shown. */
  async attempt(work, isRead = false) {
    if (!isRead) this.outcome = null;
    try {
      await work();
      return true;
    } catch ({ status, message, retryable }) {
      // A read is tried again at the next poll.
      if (isRead && retryable) this.version = undefined;
      if (!isRead) this.outcome = { text: status ? message : this.t("unconfirmed"), failed: true };
      return false;
    } finally {
      if (!isRead) this.queue.refresh();
      this.redraw();
    }
  }
}
