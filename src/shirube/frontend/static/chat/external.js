// Tools that run in the page. A handler runs at most once for a call, across tabs and reloads.

import { backOff } from "../shared/api.js";

const KEPT_MS = 7 * 86_400_000;

export class ExternalTools {
  constructor(saved, signal) {
    Object.assign(this, { saved, signal, started: new Set() });
    for (const { id, at } of saved.all("call:"))
      if (Date.now() - at > KEPT_MS) saved.set(`call:${id}`, null);
  }

  async run(request, handler, routes, failed) {
    const { id } = request;
    if (this.started.has(id)) return;
    this.started.add(id);
    // What one tab stores reaches another only after a while. So the lock is kept until the server
    // has the result, or the next tab could send the stand-in that comes before it.
    await this.saved.exclusively(`call:${id}`, async () => {
      if (!this.saved.get(`call:${id}`)) await this.call(request, handler);
      await this.send(id, routes, failed);
    });
  }

  async call({ id, arguments: given }, handler) {
    const save = (result) => this.saved.set(`call:${id}`, { id, at: Date.now(), result });
    save({ error: "The page was closed while this ran, so its outcome is unknown." });
    try {
      save(JSON.parse(JSON.stringify((await handler(given)) ?? null)));
    } catch (error) {
      save({ error: String(error?.message ?? error) });
    }
  }

  async send(id, routes, failed) {
    for (let failures = 0; !this.signal.aborted; failures++) {
      try {
        return await routes.post("resolve", {
          request_id: id,
          result: this.saved.get(`call:${id}`).result,
        });
      } catch (error) {
        // A 409 means that another tab was first.
        if (!error.retryable) return error.status === 409 || failed(error);
        await backOff(failures, this.signal);
      }
    }
  }
}
