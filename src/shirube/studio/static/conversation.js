// The chat's state. It lives outside any page, so a turn goes on while you look at another.
import { useLayoutEffect, useState } from "preact/hooks";
import { events, get, refresh } from "./api.js";

const newSession = () => `studio-${crypto.randomUUID().slice(0, 6)}`;
const listeners = new Set();

export const chat = {
  user: sessionStorage.user ?? "studio",
  session: sessionStorage.session ?? newSession(),
  sessions: [],
  items: [],
  pending: [],
  earlier: 0,
  draft: "",
  busy: false,
  stop: null,
  error: null,
};

export function update(changes) {
  Object.assign(chat, changes);
  Object.assign(sessionStorage, { user: chat.user, session: chat.session });
  for (const listener of listeners) listener({});
}

export function useChat() {
  const [, redraw] = useState();
  useLayoutEffect(() => {
    listeners.add(redraw);
    return () => listeners.delete(redraw);
  }, []);
  return chat;
}

const identity = () => ({ user_id: chat.user || null, session_id: chat.session });

export function open(user, session = newSession()) {
  chat.stop?.();
  update({ user, session, items: [], pending: [], earlier: 0, error: null });
  return load();
}

/** Catch up with the store. What was streamed stays, unless a run happened elsewhere. */
export async function load() {
  const { items } = chat;
  const length = items.length;
  try {
    const { messages, ...rest } = await get("chat", identity());
    if (chat.items !== items || items.length !== length) return;
    const seen = new Set(items.map((item) => item.run_id));
    const missed = !chat.busy && messages.some((message) => !seen.has(message.run_id));
    update({ ...rest, error: null, ...(missed && { items: fromHistory(messages) }) });
  } catch (error) {
    update({ error });
  }
}

export function send(prompt) {
  const leaving = new AbortController();
  chat.items.push({ kind: "user", text: prompt });
  update({ draft: "", stop: () => leaving.abort() });
  return follow(events("chat", { ...identity(), prompt }, leaving.signal));
}

export function decide(request, approved, reason) {
  chat.items.push({
    kind: "decision",
    text: `You ${approved ? "approved" : "denied"} ${request.tool}.`,
  });
  update({ pending: chat.pending.filter(({ id }) => id !== request.id) });
  return follow(events("decide", { id: request.id, approved, reason }));
}

async function follow(stream) {
  const turn = { items: chat.items };
  update({ busy: true });
  try {
    for await (const event of stream) {
      apply(turn, event);
      update();
    }
  } catch (error) {
    const text = error.name === "AbortError" ? null : error.message;
    turn.items.push({ kind: "end", stopped: !text, error: text, run_id: turn.run_id });
  }
  for (const item of turn.items) if (item.status === "running") item.status = "unknown";
  update({ busy: false, stop: null });
  refresh();
  await load(); // For the approvals that now wait.
}

function apply(turn, event) {
  const add = (item) => {
    turn.items.push((item = { ...item, run_id: turn.run_id }));
    return item;
  };
  switch (event.type) {
    case "run.started":
      return Object.assign(turn, { run_id: event.run_id, agent: event.agent });
    case "text.streamed":
      turn.answer ??= add({ kind: "answer", agent: turn.agent, text: "" });
      return (turn.answer.text += event.delta);
    case "text.reset": {
      // A demand to repair comes after its model call has ended.
      const dropped = turn.answer ?? turn.lastAnswer;
      if (turn.items.includes(dropped)) turn.items.splice(turn.items.indexOf(dropped), 1);
      turn.answer = turn.lastAnswer = null;
      return event.reason === "blocked" || add({ kind: "retry", text: event.reason });
    }
    case "model.called":
      if (turn.answer) turn.answer.agent = event.agent;
      return Object.assign(turn, { lastAnswer: turn.answer, answer: null });
    case "tool.started":
      return add({ ...event, kind: "tool", status: "running" });
    case "tool.completed":
      return Object.assign(callOf(turn.items, event) ?? add({ kind: "tool" }), event);
    case "handoff.started":
      turn.agent = event.to_agent;
      return add({ ...event, kind: "handoff" });
    case "guardrail.triggered":
      return add({ ...event, kind: "guardrail" });
    case "run.completed":
      return add({ kind: "end", result: event.result });
    case "run.failed":
      return add({ kind: "end", error: event.error.message });
  }
}

const callOf = (items, { call_id }) => items.findLast((item) => item.call_id === call_id);

function fromHistory(messages) {
  const items = [];
  for (const message of messages) {
    const { role, text, agent, run_id } = message;
    const add = (item) => items.push({ ...item, run_id });
    if (role === "tool") {
      const outcome = message.handoff
        ? { kind: "handoff", from_agent: agent, to_agent: message.handoff }
        : { result: text, status: message.status ?? "ok" };
      Object.assign(callOf(items, message) ?? {}, outcome);
    } else if (message.notice) {
      add({ kind: "decision", text: text.replace("[System notice] ", "") });
    } else if (message.repair) {
      add({ kind: "retry", text: "repair" });
    } else {
      if (text) add({ kind: role === "user" ? "user" : "answer", text, agent });
      for (const call of message.calls) add({ ...call, kind: "tool", status: "unknown" });
      if (message.final) add({ kind: "end" });
    }
  }
  return items;
}
