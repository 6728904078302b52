// What waits for staff: escalated conversations, and those with a request to decide.

const POLL_MS = 2000;
const MOST = 1000;

export class Queue {
  /** `changed()` is called after each poll. `items` is null until one has succeeded. */
  constructor(api, signal, changed) {
    Object.assign(this, { api, signal, changed, items: null, error: null, polls: 0 });
    signal.addEventListener("abort", () => clearTimeout(this.timer));
  }

  /** Poll now, and from then on. */
  async refresh() {
    clearTimeout(this.timer);
    const poll = ++this.polls;
    const outcome = await this.fetch().then(
      (fields) => ({ ...fields, error: null }),
      (error) => ({ error }),
    );
    // A slow reply must not replace a newer one.
    if (poll !== this.polls || this.signal.aborted) return;
    Object.assign(this, outcome);
    if (this.error?.retryable === false) this.items = null;
    else this.timer = setTimeout(() => this.refresh(), POLL_MS);
    this.changed();
  }

  async fetch() {
    const get = (path, query) => this.api.json("GET", path, { query, signal: this.signal });
    const you = await get("/me");
    if (!you.staff && !you.approver) throw { status: 403, retryable: false };
    const [{ conversations = [] }, { approvals = [] }] = await Promise.all([
      you.staff ? get("/conversations", { status: "escalated", limit: MOST }) : {},
      you.approver ? get("/approvals", { limit: MOST }) : {},
    ]);
    const items = new Map(conversations.map((each) => [keyOf(each), { ...each, approvals: [] }]));
    for (const request of approvals.filter(({ can_decide }) => can_decide)) {
      const item = { id: request.session_id, user_id: request.user_id, approvals: [] };
      if (!items.has(keyOf(item))) items.set(keyOf(item), item);
      items.get(keyOf(item)).approvals.push(request);
    }
    return { you, items };
  }
}

/** A conversation's id is unique only among one user's. */
export function keyOf({ user_id, id }) {
  return JSON.stringify([user_id, id]);
}

/** The name of the text that heads an item's part of the queue. */
export function groupOf({ status, yours }) {
  if (status === "with_staff") return yours ? "yours" : "others";
  return status === "waiting_for_staff" ? "waiting" : "approvals";
}
