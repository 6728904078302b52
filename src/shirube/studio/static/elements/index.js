// The chat and the inbox, which are those of `shirube.frontend`. The server joins this file and its
// imports into one script, so the modules in this folder keep to that package's rules.

// Importing it defines `<shirube-inbox>`.
import inbox from "../../../frontend/static/inbox/element.js";
import chatStyles from "../../../frontend/static/chat/chat.css";
import { define, ShirubeElement } from "../../../frontend/static/shared/element.js";
import styles from "./chat.css";
import { StudioPanel } from "./chat.js";

class StudioChat extends ShirubeElement {
  constructor() {
    super(chatStyles + styles);
  }

  build(base, signal) {
    this.panel = new StudioPanel(this, base, signal);
    return [this.panel.element];
  }

  focus() {
    this.panel?.focus();
  }
}

define("studio-chat", StudioChat);
