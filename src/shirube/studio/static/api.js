// Talks to the studio's server. Every request carries the token from the printed address.
import { useEffect, useRef, useState } from "preact/hooks";

const search = new URLSearchParams(location.search);
/** It is in the address, so that every link, reload and new tab stays in the same tenant. */
export const tenant = search.get("tenant") ?? "";
if (search.get("token")) {
  localStorage.token = search.get("token"); // For this port alone, so that links open in new tabs.
  history.replaceState(null, "", location.pathname + query({ tenant }) + location.hash);
}

export const headers = () => ({
  Authorization: `Bearer ${localStorage.token}`,
  "X-Studio-Tenant": encodeURIComponent(tenant),
});

export function query(parameters = {}) {
  const set = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return set.length ? `?${new URLSearchParams(set)}` : "";
}

async function request(path, options) {
  const response = await fetch(`api/${path}`, { headers: headers(), ...options }).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The studio is not answering. Is it still running in your terminal?");
  });
  if (response.ok) return response;
  const unexplained = { message: "The studio failed. Its terminal has the details." };
  const { message } = await response.json().catch(() => unexplained);
  throw Object.assign(new Error(message), { status: response.status });
}

const get = async (path, parameters, signal) =>
  (await request(path + query(parameters), { signal })).json();

export const post = async (path, body) =>
  (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

/** The store's tenants. This is asked of the store itself, in case the chosen one is gone. */
export const listTenants = async () =>
  (await request("tenants", { headers: { ...headers(), "X-Studio-Tenant": "" } })).json();

/**
 * `{data, error, busy}` of the latest POST, and a function that makes one and gives the same.
 * A POST that only reads can name the `version` of what it reads, and is repeated when that changes.
 */
export function useAction(path, version) {
  const [state, setState] = useState({});
  const latest = useRef();
  async function act(body) {
    latest.current = body;
    setState(({ data }) => ({ data, busy: true }));
    const outcome = await post(path, body).then(
      (data) => ({ data }),
      (error) => ({ error }),
    );
    if (latest.current === body) setState(outcome);
    return outcome;
  }
  useEffect(() => {
    if (latest.current) act({ ...latest.current });
  }, [version]);
  return [state, act];
}

/** Makes everything on the page load again. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** `{data, error, stale}` for a GET. While other parameters load, the last data stays, as stale. */
export function useData(path, parameters, everySeconds) {
  const wanted = path + query(parameters);
  const [state, setState] = useState({});
  useEffect(() => {
    let attempt, timer;
    async function load() {
      clearTimeout(timer);
      attempt?.abort();
      const { signal } = (attempt = new AbortController());
      const outcome = await get(path, parameters, signal).then(
        (data) => ({ data, error: null }),
        (error) => ({ error }),
      );
      if (signal.aborted) return;
      setState((last) => ({ data: last.wanted === wanted && last.data, ...outcome, wanted }));
      if (everySeconds) timer = setTimeout(loadIfSeen, everySeconds * 1000);
    }
    const loadIfSeen = () => document.hidden || load();
    const leaving = new AbortController();
    addEventListener("refresh", load, leaving);
    if (everySeconds) document.addEventListener("visibilitychange", loadIfSeen, leaving);
    load();
    return () => {
      leaving.abort();
      attempt.abort();
      clearTimeout(timer);
    };
  }, [wanted]);
  return { ...state, stale: state.wanted !== wanted };
}
