// The box in which a message is written. Enter sends, and Shift+Enter starts a new line.

import { h, iconButton } from "./dom.js";

export class Composer {
  /** `submit(text)` resolves to whether the text was taken. Until it is, the text stays. */
  constructor(t, submit, { before = [], after = [] } = {}) {
    this.input = h("textarea", {
      rows: 1,
      dir: "auto",
      enterkeyhint: "send",
      "aria-label": t("message"),
      placeholder: t("placeholder"),
      oninput: () => this.fit(),
      onkeydown: (event) => {
        // An input method uses Enter to choose a word. Safari reports that only as key 229.
        if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229)
          return;
        event.preventDefault();
        send();
      },
    });
    const send = async () => {
      if (this.sending) return;
      const text = this.text;
      this.sending = true;
      try {
        if ((await submit(text.trim())) && this.text.startsWith(text))
          this.text = this.text.slice(text.length);
      } finally {
        this.sending = false;
      }
      this.input.focus();
    };
    this.element = h(
      "div",
      { class: "composer", part: "composer" },
      before,
      this.input,
      after,
      iconButton("send", t("send"), send),
    );
  }

  get text() {
    return this.input.value;
  }

  set text(value) {
    this.input.value = value;
    this.fit();
  }

  fit() {
    this.input.style.height = "";
    if (this.text) this.input.style.height = `${this.input.scrollHeight}px`;
  }
}
