// What `<shirube-chat>` and `<shirube-inbox>` have in common: their options, and their lifetime.

import { SCRIPT_BASE } from "./api.js";
import baseStyles from "./base.css";
import { h, shadowOf } from "./dom.js";
import transcriptStyles from "./transcript.css";

/**
 * A subclass has `build(base, signal)`, which gives its contents. They stop when `signal` is
 * aborted.
 */
export class ShirubeElement extends HTMLElement {
  #root = h("div", { class: "root" });
  #lifetime;
  #texts;

  /** `properties` are those with setters. A page may have set one before this script had loaded. */
  constructor(styles, properties = []) {
    super();
    shadowOf(this, baseStyles, transcriptStyles, styles).append(this.#root);
    for (const name of ["texts", ...properties].filter((name) => Object.hasOwn(this, name))) {
      const value = this[name];
      delete this[name];
      this[name] = value;
    }
  }

  /** Replacements for what it says, by name. The attribute takes the same as JSON. */
  get texts() {
    return this.#texts ?? this.jsonAttribute("texts");
  }

  set texts(texts) {
    this.#texts = texts;
    this.restart();
  }

  jsonAttribute(name) {
    try {
      return JSON.parse(this.getAttribute(name));
    } catch (error) {
      console.error(
        `The ${name} attribute of <${this.localName}> is not JSON, so it is ignored.`,
        error,
      );
      return null;
    }
  }

  connectedCallback() {
    this.restart();
  }

  disconnectedCallback() {
    this.#lifetime?.abort();
  }

  /** Start again, once the page's current script has finished setting options. */
  restart() {
    this.#lifetime?.abort();
    const { signal } = (this.#lifetime = new AbortController());
    this.ready = Promise.resolve().then(() => {
      if (signal.aborted || !this.isConnected) return;
      const base = new URL(this.getAttribute("api") ?? SCRIPT_BASE, document.baseURI).href;
      this.#root.replaceChildren(...this.build(base, signal));
    });
  }
}

export function define(name, element) {
  if (!customElements.get(name)) customElements.define(name, element);
}
