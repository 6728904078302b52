// Talks to the studio's server. Every request carries the token from the printed address.
import { useEffect, useState } from "preact/hooks";

const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.token = given; // Kept for this port alone, so that links open in new tabs.
  history.replaceState(null, "", location.pathname + location.hash);
}

export function query(parameters = {}) {
  const set = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return set.length ? `?${new URLSearchParams(set)}` : "";
}

async function request(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.token}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The studio is not answering. Is it still running in your terminal?");
  });
  if (response.ok) return response;
  const unexplained = { message: "The studio failed. Its terminal has the details." };
  const { message } = await response.json().catch(() => unexplained);
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (path, parameters, signal) =>
  (await request(path + query(parameters), { signal })).json();

export const post = (path, body, signal) =>
  request(path, { method: "POST", body: JSON.stringify(body), signal });

/** The events of a run, as they come. */
export async function* events(path, body, signal) {
  const response = await post(path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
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
