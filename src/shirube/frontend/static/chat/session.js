// The chat's state: which conversation is open, its feed, and what has yet to be sent.

import { newId } from "../shared/api.js";
import { Feed } from "../shared/feed.js";
import { apiFor } from "./credentials.js";
import { ExternalTools } from "./external.js";
import { Outbox } from "./outbox.js";
import { Saved } from "./storage.js";

// How long a message that the server has taken still shows as being sent, if the feed lacks it.
const ECHO_MS = 2000;

export class ChatSession {
  /** `changed()` is called after any change, and `updated(update)` for each update of the feed. */
  constructor(element, base, signal, { changed, updated }) {
    Object.assign(this, { changed, updated });
    this.saved = new Saved(base, element.getAttribute("user"));
    this.api = apiFor(
      element,
      base,
      this.saved,
      () => this.feed.state.cursor && this.open(this.id),
    );
    this.outbox = new Outbox(this.api, this.saved, signal, {
      changed,
      delivered: (entry) => this.delivered(entry),
    });
    this.external = new ExternalTools(this.saved, signal);
    signal.addEventListener("abort", () => this.feed.stop());
    addEventListener("storage", () => this.changedElsewhere(), { signal });
    this.open(element.getAttribute("conversation") ?? this.saved.get("conversation"));
    this.outbox.flush();
  }

  /** With no id, a new one. That costs the server nothing until its first message. */
  open(id) {
    this.feed?.stop();
    this.id = id || newId();
    this.feed = new Feed(this.api.conversation(this.id));
    this.feed.addEventListener("change", this.changed);
    this.feed.addEventListener("update", ({ detail }) => this.updated(detail));
    this.saved.set("conversation", id || null);
    if (id) this.feed.start();
    this.changed();
  }

  get unsent() {
    const stored = new Set(this.feed.state.messages.map(({ id }) => id));
    return this.outbox.entries.filter(
      ({ id, conversation }) => conversation === this.id && !stored.has(id),
    );
  }

  send(text, images) {
    this.begin();
    this.outbox.add(this.id, text, images);
  }

  /** Drop what this browser has of a conversation that was deleted. */
  forget(id) {
    for (const entry of this.outbox.entries)
      if (entry.conversation === id) this.outbox.remove(entry);
    if (id === this.id) this.open();
  }

  begin() {
    this.saved.set("conversation", this.id);
    // After a refusal, the customer may have signed in again.
    if (!this.feed.started || this.feed.error?.retryable === false) this.feed.start();
  }

  /** A message that a guardrail blocked is never stored, so a notice of that counts as its echo. */
  delivered({ id, conversation }) {
    if (conversation !== this.id) return null;
    this.begin();
    const echoed = ({ messages }) =>
      messages.some((each) => each.id === id) || messages.at(-1)?.code === "blocked";
    return this.feed.until(echoed, ECHO_MS);
  }

  /** Another tab may have begun a conversation, or queued a message that it may never send. */
  changedElsewhere() {
    const begun = this.saved.get("conversation");
    if (begun && !this.feed.started) this.open(begun);
    this.outbox.flush();
    this.changed();
  }
}
