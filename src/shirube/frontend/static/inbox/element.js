// <shirube-inbox>: the queue beside the chosen conversation, or a way to sign in.

import { Api, headersOf } from "../shared/api.js";
import { button, h, languageOf, setText } from "../shared/dom.js";
import { define, ShirubeElement } from "../shared/element.js";
import { translator } from "../shared/texts.js";
import { Detail } from "./detail.js";
import styles from "./inbox.css";
import { QueueList } from "./list.js";
import { groupOf, keyOf, Queue } from "./queue.js";
import { TEXTS } from "./texts.js";

class Inbox {
  constructor(host, base, signal) {
    const t = translator(TEXTS, host.texts);
    // Conversations stay built while they are queued, so that a half-written reply survives a look
    // at another.
    Object.assign(this, {
      host,
      t,
      language: languageOf(host),
      details: new Map(),
      storageKey: `shirube-inbox ${base}`,
    });
    this.saved = JSON.parse(sessionStorage.getItem(this.storageKey)) ?? {};
    const headers = async () => ({
      ...(this.saved.token && { Authorization: `Bearer ${this.saved.token}` }),
      ...(await headersOf(host)),
    });
    this.queue = new Queue(new Api(base, headers), signal, () => this.draw());
    this.list = new QueueList(t, this.language, (item) => this.choose(item));
    this.who = h("small", { class: "clip" });
    this.offline = h("div", { class: "banner error", role: "status" });
    this.placeholder = h("p", { class: "blank" }, t("choose"));
    this.pane = h("div", { class: "pane" }, this.placeholder);
    const side = h(
      "div",
      { class: "side" },
      h("div", { class: "row top" }, h("h1", { class: "grow" }, t("title")), this.who),
      this.list.element,
    );
    this.panes = h("div", { class: "panes", hidden: true }, side, this.pane);
    this.signIn = this.signInForm();
    this.element = h("div", { class: "inbox" }, this.offline, this.panes, this.signIn);
    signal.addEventListener("abort", () => this.detail?.close());
    addEventListener("hashchange", () => this.takeToken() && this.queue.refresh(), { signal });
    this.takeToken();
    this.queue.refresh();
  }

  /** A link may end in `#token=…`. No server is sent that part, and it is kept out of history. */
  takeToken() {
    const token = /^#token=([!-~]+)$/.exec(location.hash)?.[1];
    if (!token) return false;
    this.remember({ token });
    history.replaceState(history.state, "", location.pathname + location.search);
    return true;
  }

  /** For an app whose `auth` reads a bearer token, which a browser does not send by itself. */
  signInForm() {
    const { t } = this;
    const submit = () => {
      // A header can hold only these characters, and a paste often brings others.
      this.remember({
        token: input.value
          .replace(/[^ -~]/g, "")
          .trim()
          .replace(/^Bearer /i, ""),
      });
      input.value = "";
      this.queue.refresh();
    };
    const onkeydown = ({ key }) => key === "Enter" && submit();
    const input = h("input", {
      type: "password",
      autocomplete: "off",
      "aria-label": t("token"),
      placeholder: t("token"),
      onkeydown,
    });
    this.refusal = h("p", { role: "status" });
    return h(
      "div",
      { class: "sign-in", hidden: true },
      h("h1", {}, t("signIn")),
      this.refusal,
      input,
      button(t("signInButton"), submit, { class: "primary" }),
    );
  }

  remember(fields) {
    sessionStorage.setItem(this.storageKey, JSON.stringify(Object.assign(this.saved, fields)));
  }

  choose(item) {
    this.show(item);
    this.draw();
    if (item) this.detail.focus();
    else this.list.element.querySelector("button")?.focus();
  }

  show(item) {
    const key = item && keyOf(item);
    this.detail?.close();
    if (item && !this.details.has(key)) {
      this.details.set(
        key,
        new Detail(this.t, this.queue, item, {
          language: this.language,
          back: () => this.choose(null),
        }),
      );
    }
    this.detail = this.details.get(key);
    this.remember({ chosen: key });
    this.pane.replaceChildren(this.detail?.element ?? this.placeholder);
    this.panes.classList.toggle("chosen", Boolean(item));
  }

  draw() {
    const { t } = this;
    const { items, error, you } = this.queue;
    const isRefused = error?.retryable === false;
    this.signIn.hidden = !isRefused;
    this.panes.hidden = !items;
    setText(
      this.refusal,
      t(error?.status === 403 ? "notStaff" : this.saved.token ? "badToken" : "signInHint"),
    );
    setText(this.offline, error && !isRefused && t("offline"));
    if (!items) return this.detail?.close();
    if (!this.detail && items.has(this.saved.chosen)) this.show(items.get(this.saved.chosen));
    for (const [key, detail] of this.details)
      if (!items.has(key) && detail !== this.detail) this.details.delete(key);
    setText(this.who, you.name ?? you.user_id);
    this.list.show(items, this.detail?.key);
    this.detail?.update();
    const count = [...items.values()].filter(
      (item) => groupOf(item) === "waiting" || item.approvals.length,
    ).length;
    // With this attribute, a tab in the background shows how many are waiting.
    if (this.host.hasAttribute("count-in-title"))
      document.title = `${count ? `(${count}) ` : ""}${t("title")}`;
  }
}

class ShirubeInbox extends ShirubeElement {
  static observedAttributes = ["api", "texts"];

  constructor() {
    super(styles);
  }

  attributeChangedCallback() {
    this.restart();
  }

  build(base, signal) {
    return [new Inbox(this, base, signal).element];
  }
}

define("shirube-inbox", ShirubeInbox);
