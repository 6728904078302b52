// The rows below a customer's transcript: requests that wait, and messages that are not yet sent.

import { button, h } from "../shared/dom.js";
import { requestCard } from "../shared/request.js";
import { photo } from "../shared/transcript.js";
import { blobOf } from "./images.js";

/**
 * `answer(action, request)` sends a decision. The card stays until the feed says that it is closed.
 */
export function pendingCard(request, t, answer) {
  const choice = (text, action, attributes) => {
    const choose = async () => {
      for (const each of choices.children) each.disabled = true;
      if (!(await answer(action, request)))
        for (const each of choices.children) each.disabled = false;
    };
    return button(t(text), choose, attributes);
  };
  const choices = h("div", { class: "row" });
  const { kind } = request;
  if (kind === "confirmation" || kind === "doubt") {
    choices.append(choice("confirm", "confirm", { class: "primary" }));
  }
  choices.append(choice(kind === "approval" ? "withdraw" : "cancel", "withdraw"));
  return requestCard(request, t, t(`request.${kind}`), choices);
}

export function unsentMessage(entry, t, outbox) {
  const { text, images, error, refused } = entry;
  const status = refused
    ? [
        h("span", { class: "error", role: "alert" }, t(`error.${error}`) ?? t("error"), " "),
        button(t("retry"), () => outbox.retry(entry), { class: "link" }),
        button(t("discard"), () => outbox.remove(entry), { class: "link" }),
      ]
    : t(error ? "queued" : "sending");
  return h(
    "div",
    { class: "message user own unsent" },
    images.map((image) => photo(blobOf(image), t)),
    text && h("div", { class: "bubble" }, h("p", { class: "plain", dir: "auto" }, text)),
    h("small", {}, status),
  );
}
