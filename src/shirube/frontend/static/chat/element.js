// <shirube-chat>: its attributes and properties, and the corner bubble. docs/chat.md describes
// them.

import { button, icon } from "../shared/dom.js";
import { define, ShirubeElement } from "../shared/element.js";
import styles from "./chat.css";
import { Panel } from "./panel.js";

class ShirubeChat extends ShirubeElement {
  static observedAttributes = [
    "api",
    "user",
    "conversation",
    "texts",
    "suggestions",
    "escalation",
    "no-images",
    "open",
  ];

  constructor() {
    super(styles, ["open", "tools"]);
    this.addEventListener("keydown", ({ key, isComposing }) => {
      if (key === "Escape" && !isComposing && this.open) this.open = false;
    });
    this.addEventListener("shirube-update", ({ detail: { message } }) => {
      if (message && message.role !== "user" && !this.open) this.showLauncher(true);
    });
  }

  /** Whether the bubble's panel is showing. */
  get open() {
    return this.hasAttribute("open");
  }

  set open(open) {
    this.toggleAttribute("open", Boolean(open));
  }

  /** Handlers for external tools, by name. Each takes the arguments, and returns the result. */
  get tools() {
    return this.handlers;
  }

  set tools(handlers) {
    this.handlers = handlers;
    this.panel?.runExternalTools();
  }

  /** Send a message as if the customer had typed it. */
  async send(text) {
    await this.ready;
    this.panel.send(text);
  }

  attributeChangedCallback(name, before, now) {
    if (before === now) return;
    if (name !== "open") return this.restart();
    if (!this.panel) return;
    this.showLauncher(false);
    (this.open ? this.panel : this.launcher).focus();
  }

  build(base, signal) {
    this.panel = new Panel(this, base, signal);
    this.launcher = button(null, () => (this.open = !this.open), { part: "launcher" });
    this.showLauncher(false);
    return [this.launcher, this.panel.element];
  }

  showLauncher(hasUnread) {
    const { launcher, open } = this;
    launcher.className = `icon launcher${hasUnread ? " unread" : ""}`;
    launcher.setAttribute("aria-expanded", open);
    launcher.setAttribute(
      "aria-label",
      this.panel.t(open ? "close" : hasUnread ? "openUnread" : "open"),
    );
    launcher.replaceChildren(icon(open ? "close" : "chat"));
  }
}

define("shirube-chat", ShirubeChat);
