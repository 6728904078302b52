// Looking up what an element says.

/** A function from a text's name, and values for its `{places}`, to the text. */
export function translator(defaults, overrides) {
  return (name, values = {}) => {
    const text = overrides?.[name] ?? defaults[name];
    return text?.replace(/\{(\w+)\}/g, (place, key) => values[key] ?? place);
  };
}

/** What both the chat and the inbox say. */
export const SHARED_TEXTS = {
  conversation: "Conversation",
  message: "Message",
  send: "Send",
  earlier: "Show earlier messages",
  typing: "Writing an answer",
  cutShort: "This answer was cut short.",
  source: "Source {number}: {title}",
  page: "page {page}",
  restricted: "This source's text cannot be shown here.",
  image: "Attached image",
  document: "Attached document",
  reconnecting: "Connection lost. Reconnecting…",
  retry: "Try again",
  cancel: "Cancel",
  untitled: "New conversation",
};
