// Messages that the server has not yet confirmed. They outlive the page, and each keeps its id,
// so sending one again, from any tab, stores it once.

import { backOff, newId } from "../shared/api.js";

export const promptOf = (text, images) =>
  images.length ? [text, ...images].filter(Boolean) : text;

export class Outbox {
  /**
   * `changed()` is called after any change, and `delivered(entry)` once the server has a message.
   */
  constructor(api, saved, signal, { changed, delivered }) {
    Object.assign(this, { api, saved, signal, changed, delivered });
  }

  /**
   * Oldest first. An entry has an `error` if its last try failed, and is `refused` if that is
   * final.
   */
  get entries() {
    return this.saved.all("outbox:").sort((a, b) => a.order - b.order);
  }

  add(conversation, text, images) {
    const order = (this.entries.at(-1)?.order ?? 0) + 1;
    this.save({ id: newId(), conversation, text, images, order });
    this.flush();
  }

  retry(entry) {
    this.save({ ...entry, error: undefined, refused: undefined });
    this.flush();
  }

  remove({ id }) {
    this.saved.set(`outbox:${id}`, null);
    this.changed();
  }

  save(entry) {
    this.saved.set(`outbox:${entry.id}`, entry);
    this.changed();
  }

  async flush() {
    if (this.flushing) return;
    this.flushing = true;
    let failures = 0;
    for (
      let entry;
      !this.signal.aborted && (entry = this.entries.find(({ refused }) => !refused));
    ) {
      const { id, text, images } = entry;
      const prompt = promptOf(text, images);
      try {
        await this.api.conversation(entry.conversation).post("messages", { id, prompt });
        await this.delivered(entry);
        this.remove(entry);
        failures = 0;
      } catch ({ code = "unreachable", retryable = true }) {
        // Unless another tab has sent it meanwhile.
        if (this.saved.get(`outbox:${id}`))
          this.save({ ...entry, error: code, refused: !retryable });
        if (retryable) await backOff(failures++, this.signal);
      }
    }
    this.flushing = false;
  }
}
