// The address after "#" names a page and its parameters, so Back, reload and links all work.
import { useLayoutEffect, useState } from "preact/hooks";
import { query } from "./api.js";

export const to = (page, parameters) => `#${page}${query(parameters)}`;

export function go(page, parameters) {
  location.hash = to(page, parameters);
}

/** As `go`, with no new entry in the browser's history. */
export const replace = (page, parameters) => location.replace(to(page, parameters));

export function useRoute() {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const [, page, rest] = hash.match(/^#?([^?]*)(.*)/);
  return [page, Object.fromEntries(new URLSearchParams(rest))];
}
