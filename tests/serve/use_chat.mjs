// Drives the class behind the AI SDK's `useChat`. Each line in is a call of one of its methods, and
// each line out is what the chat then holds.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [modules, api] = process.argv.slice(2);
const ai = createRequire(`${modules}/`)("ai");

class Chat extends ai.AbstractChat {}

let chat, toolCalls, finishReason;
let requests = 0;

function load({ messages = [], query = "" } = {}) {
  toolCalls = [];
  chat = new Chat({
    id: "chat",
    transport: new ai.DefaultChatTransport({
      api,
      headers: { Authorization: "Bearer ada" },
      fetch: (url, options) => (requests++, fetch(url + (options.body ? "" : query), options)),
    }),
    state: {
      status: "ready",
      messages,
      snapshot: structuredClone,
      pushMessage(message) {
        this.messages = [...this.messages, structuredClone(message)];
      },
      replaceMessage(index, message) {
        this.messages = this.messages.with(index, structuredClone(message));
      },
    },
    sendAutomaticallyWhen: (state) =>
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(state) ||
      ai.lastAssistantMessageIsCompleteWithToolCalls(state),
    onFinish: (finished) => (finishReason = finished.finishReason),
    onToolCall({ toolCall: { toolName, toolCallId, input } }) {
      toolCalls.push([toolName, input]);
      chat.addToolOutput({ tool: toolName, toolCallId, output: { items: 2 } });
    },
  });
}

const pause = () => new Promise((resolve) => setTimeout(resolve, 10));
const isBusy = () => ["submitted", "streaming"].includes(chat.status);

load();
for await (const line of createInterface({ input: process.stdin })) {
  const { method, argument, until } = JSON.parse(line);
  if (method === "load") load(argument ?? {});
  else if (method) chat[method](argument ?? undefined);
  // `resumeStream` stays "ready" until the server has replied.
  const isOver = () => !(isBusy() || chat.activeResumeRequest);
  do await pause();
  while (until ? !JSON.stringify(chat.messages).includes(until) : !isOver());
  const { messages } = chat;
  const valid = messages.length ? await ai.safeValidateUIMessages({ messages }) : {};
  const error = (chat.error ?? valid.error)?.message ?? null;
  console.log(JSON.stringify({ messages, error, toolCalls, finishReason, requests }));
}
