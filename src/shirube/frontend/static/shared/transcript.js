// A conversation on the page, for a customer or for staff.

import { citedAnswer } from "./citations.js";
import { button, h, sync } from "./dom.js";

const NEAR_THE_END_PX = 60;

export class TranscriptView {
  /**
   * `own` is the reader's role, whose messages stand on their side. `attempt(work)` reports a
   * failure, and `actions(message)` gives a message's buttons.
   */
  constructor(t, { own, language, attempt, actions = () => null }) {
    Object.assign(this, { t, own, language, attempt, actions, atEnd: true, top: 0 });
    this.rows = h("div", { class: "rows" });
    // Not a live region, or a screen reader would repeat a streamed answer at every word.
    const attributes = {
      class: "transcript",
      role: "log",
      "aria-live": "off",
      "aria-label": t("conversation"),
      tabindex: 0,
    };
    this.element = h("div", { ...attributes, onscroll: () => this.noteScroll() }, this.rows);
    const observer = new ResizeObserver(() => this.atEnd && this.scrollToEnd());
    observer.observe(this.rows);
    observer.observe(this.element);
  }

  /** Show a feed, with the caller's own rows `before` and `after` it, and after any message. */
  show(feed, { before = [], after = [], rowsAfter = () => [] } = {}) {
    const { messages, draft, status, earlier } = feed.state;
    const message = (each) => [each.id, each, () => this.message(each, feed)];
    sync(this.rows, [
      ...before,
      earlier && ["earlier", 0, () => this.earlierButton(feed)],
      ...messages.flatMap((each) => [message(each), ...rowsAfter(each)]),
      draft && ["draft", draft, (text) => this.message({ role: "assistant", text })],
      ...after,
      status === "working" && !draft && ["typing", 0, () => this.typing()],
    ]);
  }

  message(message, feed) {
    const { t } = this;
    const { id, role, text, author, code } = message;
    const title = message.created_at && new Date(message.created_at).toLocaleString(this.language);
    if (role === "notice") {
      return h(
        "p",
        { class: `notice ${code}`, part: "notice", dir: "auto", title },
        noticeText(message, t),
      );
    }
    const name = role === "staff" ? author : t(role);
    const isNamed = role === "staff" || this.own === "staff";
    const body =
      role === "user" ? h("p", { class: "plain", dir: "auto" }, text) : citedAnswer(message, t);
    const bubble = text && h("div", { class: "bubble", part: `message ${role}`, title }, body);
    const actions = id && this.actions(message);
    const bar = actions && h("div", { class: "actions" }, actions);
    return h(
      "div",
      { class: `message ${role}${role === this.own ? " own" : ""}` },
      h("small", { class: isNamed ? "author" : "unseen" }, h("bdi", {}, name)),
      (message.attachments ?? []).map(({ type }, index) =>
        type === "image"
          ? photo(feed.routes.file({ message_id: id, index }), t)
          : h("small", {}, t("document")),
      ),
      role === "user"
        ? h("div", { class: "line" }, bar, bubble)
        : [bubble, code === "cut_short" && h("small", {}, t("cutShort")), bar],
    );
  }

  typing() {
    const dots = h(
      "div",
      { class: "bubble typing", role: "img", "aria-label": this.t("typing") },
      h("i"),
      h("i"),
      h("i"),
    );
    return h("div", { class: "message" }, dots);
  }

  earlierButton(feed) {
    return button(
      this.t("earlier"),
      () => {
        this.atEnd = false;
        this.element.focus({ preventScroll: true });
        this.attempt(() => feed.loadEarlier());
      },
      { class: "earlier" },
    );
  }

  /** New text is kept in view unless the reader has scrolled up. */
  noteScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX) this.atEnd = true;
    else if (scrollTop < this.top) this.atEnd = false;
    this.top = scrollTop;
  }

  scrollToEnd() {
    this.atEnd = true;
    this.element.scrollTop = this.element.scrollHeight;
  }
}

/** The server's words, unless the page has its own for that kind of notice. */
export function noticeText({ code, author, text }, t) {
  return t(`notice.${code}`, { name: author }) ?? text;
}

/** An image on a canvas, since a page's policy may forbid `blob:` and `data:` addresses. */
export function canvasOf(blob, failed) {
  const canvas = h("canvas", { width: 120, height: 90 });
  Promise.resolve(blob)
    .then(createImageBitmap)
    .then(
      (bitmap) => {
        Object.assign(canvas, { width: bitmap.width, height: bitmap.height })
          .getContext("2d")
          .drawImage(bitmap, 0, 0);
      },
      () => canvas.replaceWith(failed),
    );
  return canvas;
}

/** An attached image, which a click enlarges. */
export function photo(blob, t) {
  const enlarge = () =>
    element.setAttribute("aria-pressed", element.getAttribute("aria-pressed") !== "true");
  const attributes = { class: "photo", "aria-label": t("image"), "aria-pressed": "false" };
  const element = button(canvasOf(blob, h("small", {}, t("image"))), enlarge, attributes);
  return element;
}
