// Requests to the server. This is all that knows its address, and how a request is authorised.

// The server sends a comment every 15 s, so a longer silence means that the connection is dead.
const SILENCE_MS = 40_000;
const SETTLE_MS = 500;

/**
 * A request that failed. `status` is 0 if no reply came, and then it may or may not have arrived.
 */
export class ApiError extends Error {
  constructor(
    status,
    { code = "unreachable", message = code, retryable = !status || status >= 500 } = {},
  ) {
    super(message);
    Object.assign(this, { status, code, retryable });
  }
}

export class Api {
  /** `headers()` gives those of each request. After a 401, `renew()` says whether to try again. */
  constructor(base, headers, renew = () => false) {
    Object.assign(this, { base: base.replace(/\/+$/, ""), headers, renew });
  }

  /** The routes of one conversation. Staff give the `user` whose it is. */
  conversation(id, user) {
    const path = (action) => `/conversations/${encodeURIComponent(id)}${action && `/${action}`}`;
    const whose = { user_id: user };
    return {
      read: (query, signal) =>
        this.json("GET", path(""), { query: { ...whose, ...query }, signal }),
      post: (action, body = {}) => this.json("POST", path(action), { query: whose, body }),
      delete: () => this.json("DELETE", path(""), { query: whose }),
      file: async (query) =>
        (await this.request("GET", path("attachment"), { query: { ...whose, ...query } })).blob(),
      events: (after, signal, opened) =>
        this.events(path("events"), { ...whose, after }, signal, opened),
    };
  }

  async json(method, path, options = {}) {
    const signal = AbortSignal.any(
      [options.signal, AbortSignal.timeout(SILENCE_MS)].filter(Boolean),
    );
    const response = await this.request(method, path, { ...options, signal });
    return response.json().catch(unreachable);
  }

  async request(method, path, options, renewed = false) {
    const { query = {}, body, signal } = options;
    const search = new URLSearchParams(
      Object.entries(query).filter(([, value]) => value != null),
    ).toString();
    const headers = {
      ...(body && { "Content-Type": "application/json" }),
      ...(await this.headers()),
    };
    const url = this.base + path + (search && `?${search}`);
    const response = await fetch(url, {
      method,
      headers,
      signal,
      body: JSON.stringify(body),
    }).catch(unreachable);
    if (response.ok) return response;
    if (response.status === 401 && !renewed && (await this.renew(headers))) {
      return this.request(method, path, options, true);
    }
    throw new ApiError(response.status, (await response.json().catch(() => null))?.error);
  }

  /**
   * Server-sent events, as `{cursor, update}`. `EventSource` cannot send a header or see a status.
   */
  async *events(path, query, signal, opened) {
    const connection = new AbortController();
    const watch = () => setTimeout(() => connection.abort(), SILENCE_MS);
    let [timer, unread, opening] = [watch(), "", 0];
    addEventListener("offline", () => connection.abort(), { signal: connection.signal });
    try {
      const response = await this.request("GET", path, {
        query,
        signal: AbortSignal.any([signal, connection.signal]),
      });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      // A server whose store is down accepts the request, and reports that a moment later.
      opening = setTimeout(opened, SETTLE_MS);
      for (let chunk; !(chunk = await reader.read().catch(unreachable)).done;) {
        clearTimeout(timer);
        timer = watch();
        const frames = (unread + chunk.value).split("\n\n");
        unread = frames.pop();
        for (const frame of frames) {
          if (frame.startsWith(": failed")) throw new ApiError(503);
          const data = /^data: (.*)/m.exec(frame);
          if (data) yield { cursor: /^id: (.*)/m.exec(frame)?.[1], update: JSON.parse(data[1]) };
        }
      }
    } finally {
      clearTimeout(timer);
      clearTimeout(opening);
      connection.abort();
    }
  }
}

function unreachable() {
  throw new ApiError(0);
}

/** An element's `headers` and `token`, each of which may be a function, as a request's headers. */
export async function headersOf(element) {
  const valueOf = (option) => (typeof option === "function" ? option() : option);
  const token = await valueOf(element.token ?? element.getAttribute("token"));
  return {
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(await valueOf(element.headers)),
  };
}

/** Where this script came from, which is where the routes are unless an element says otherwise. */
export const SCRIPT_BASE = new URL(".", document.currentScript?.src || location.href).href;

/** Not `crypto.randomUUID`, which a page on plain HTTP lacks. */
export function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");
}

/** Wait before another try, longer after more `failures`. It ends early if the network returns. */
export function backOff(failures, signal) {
  return new Promise((resolve) => {
    const done = () => {
      removeEventListener("online", done);
      signal?.removeEventListener("abort", done);
      resolve();
    };
    addEventListener("online", done);
    signal?.addEventListener("abort", done);
    setTimeout(done, Math.min(250 * 2 ** failures, 10_000) * (0.5 + Math.random() / 2));
  });
}
