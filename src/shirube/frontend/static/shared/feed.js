// One conversation, kept up to date: it is read once, and then followed from its cursor.

import { backOff } from "./api.js";
import { applied, EMPTY } from "./updates.js";

// A connection that returns sooner than this many tries is not worth a warning.
const QUIET_TRIES = 2;
// A browser has six connections to an HTTP/1.1 host, so a tab that is out of sight gives its own
// up.
const HIDDEN_MS = 20_000;
const LONGEST_TIMER_MS = 2e9;

export class Feed extends EventTarget {
  /**
   * `routes` is from `Api.conversation`. Its events are `change`, and `update` with the update as
   * `detail`.
   */
  constructor(routes) {
    super();
    // `error` is why it is not connected. It goes on trying if that is `retryable`.
    Object.assign(this, { routes, state: EMPTY, loaded: false, error: null });
  }

  get started() {
    return Boolean(this.connection);
  }

  /** Connect. If it is connected already, read the conversation afresh. */
  start() {
    this.stop();
    document.addEventListener("visibilitychange", this);
    this.set({ error: null });
    this.connect(true);
  }

  stop() {
    document.removeEventListener("visibilitychange", this);
    clearTimeout(this.pause);
    this.connection?.abort();
    this.connection = null;
  }

  handleEvent() {
    clearTimeout(this.pause);
    if (document.hidden) this.pause = setTimeout(() => this.connection.abort(), HIDDEN_MS);
    else if (this.connection.signal.aborted) this.connect(!this.loaded);
  }

  async connect(mustRead) {
    const { signal } = (this.connection = new AbortController());
    for (let failures = 0; !signal.aborted; await backOff(failures++, signal)) {
      try {
        if (mustRead) await this.read(signal);
        mustRead = false;
        const opened = () => {
          failures = 0;
          this.set({ error: null });
        };
        for await (const { cursor, update } of this.routes.events(
          this.state.cursor,
          signal,
          opened,
        )) {
          if (signal.aborted) return;
          this.set({ state: applied(this.state, cursor, update) });
          this.dispatchEvent(new CustomEvent("update", { detail: update }));
        }
      } catch (error) {
        if (signal.aborted) return;
        // The server does not know the cursor, as after its store was replaced.
        if (error.status === 422 && !mustRead && this.state.cursor) mustRead = true;
        else if (error.retryable === false) return this.set({ error });
        else if (failures >= QUIET_TRIES - 1) this.set({ error });
      }
    }
  }

  async read(signal) {
    const transcript = await this.routes.read({}, signal).catch((error) => {
      if (error.code !== "not_found") throw error;
    });
    if (!signal.aborted) this.set({ state: { ...EMPTY, ...transcript }, loaded: true });
  }

  async loadEarlier() {
    const before = this.state.earlier;
    const { messages, earlier } = await this.routes.read({ before });
    if (this.state.earlier !== before) return;
    this.set({
      state: { ...this.state, earlier, messages: [...messages, ...this.state.messages] },
    });
  }

  /** Resolves once `holds(state)`, or after `ms`. */
  until(holds, ms) {
    const signal = AbortSignal.timeout(ms);
    return new Promise((resolve) => {
      const check = () => holds(this.state) && resolve();
      this.addEventListener("change", check, { signal });
      setTimeout(resolve, ms);
      check();
    });
  }

  /**
   * No update says that a request has lapsed, so the conversation is read again when one should
   * have.
   */
  watchExpiry() {
    clearTimeout(this.expiry);
    const times = this.state.pending.map(({ expires_at }) => Date.parse(expires_at) - Date.now());
    // One that is past by this device's clock, and is still pending, shows that the clock is wrong.
    const soonest = Math.min(...times.filter((ms) => ms > 0));
    if (soonest < LONGEST_TIMER_MS)
      this.expiry = setTimeout(() => this.started && this.start(), soonest + 500);
  }

  set(fields) {
    const { pending } = this.state;
    Object.assign(this, fields);
    if (this.state.pending !== pending) this.watchExpiry();
    this.dispatchEvent(new Event("change"));
  }
}
