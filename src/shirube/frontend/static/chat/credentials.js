// How the chat's requests are authorised: by the page, by its cookies, or as a visitor.

import { Api, headersOf } from "../shared/api.js";

/** With no `token` or `user` from the page, the first request asks for a visitor's token. */
export function apiFor(element, base, saved, visitorChanged) {
  const anonymous = new Api(base, () => ({}));
  let takesVisitors = !element.hasAttribute("user");

  async function visitorToken() {
    try {
      if (!saved.get("visitor"))
        saved.set("visitor", (await anonymous.json("POST", "/visitors", { body: {} })).token);
    } catch (error) {
      if (error.status !== 404) throw error;
      takesVisitors = false;
    }
    return saved.get("visitor");
  }

  async function headers() {
    const given = await headersOf(element);
    if (!takesVisitors || Object.keys(given).some((name) => /^authorization$/i.test(name)))
      return given;
    const token = await saved.exclusively("visitor", visitorToken);
    return token ? { ...given, Authorization: `Bearer ${token}` } : given;
  }

  // A token that has expired is replaced, by that of a new visitor.
  function renew({ Authorization }) {
    if (!Authorization?.startsWith("Bearer visitor:")) return false;
    if (Authorization === `Bearer ${saved.get("visitor")}`) saved.set("visitor", null);
    visitorChanged();
    return true;
  }

  return new Api(base, headers, renew);
}
