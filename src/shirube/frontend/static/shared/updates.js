// What each update does to a conversation. There is no I/O here.
// A transcript with its later updates applied must equal a transcript read later.

export const EMPTY = {
  messages: [],
  pending: [],
  status: "idle",
  draft: "",
  cursor: null,
  earlier: null,
};

const without = (list, ids) => list.filter(({ id }) => !ids.includes(id));
const upsert = (list, item) =>
  list.some(({ id }) => id === item.id)
    ? list.map((each) => (each.id === item.id ? item : each))
    : [...list, item];

const CHANGES = {
  "text.streamed": ({ draft }, { delta }) => ({ draft: draft + delta }),
  "text.reset": () => ({ draft: "" }),
  "run.failed": () => ({ draft: "" }),
  "message.added": ({ messages, draft, staff }, { message }) => ({
    messages: upsert(messages, message),
    draft: message.role === "assistant" ? "" : draft,
    staff: message.code === "staff_joined" ? message.author : staff,
  }),
  "message.rated": ({ messages }, { id, rating }) => ({
    messages: messages.map((each) => (each.id === id ? { ...each, rating } : each)),
  }),
  "messages.removed": ({ messages }, { ids, all }) =>
    all ? EMPTY : { messages: without(messages, ids) },
  "status.changed": (_, { status }) => ({ status }),
  "title.changed": (_, { title }) => ({ title }),
  "approval.requested": ({ pending }, { request }) => ({ pending: upsert(pending, request) }),
  "request.closed": ({ pending }, { id }) => ({ pending: without(pending, [id]) }),
};

export function applied(state, cursor, update) {
  return { ...state, ...CHANGES[update.type]?.(state, update), cursor };
}
