// Drives the real AG-UI client. Each line in is a turn, and each line out is what the client then holds.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [modules, url] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${modules}/`)("@ag-ui/client");
const agent = new HttpAgent({ url, threadId: "chat" });

for await (const line of createInterface({ input: process.stdin })) {
  const { say, resume, results = {}, headers } = JSON.parse(line);
  const events = [];
  let error = null;
  agent.headers = headers;
  for (const [toolCallId, content] of Object.entries(results)) {
    agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content });
  }
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  try {
    await agent.runAgent(resume ? { resume } : {}, { onEvent: ({ event }) => void events.push(event) });
  } catch (thrown) {
    error = String(thrown);
  }
  const { messages, pendingInterrupts: interrupts } = agent;
  console.log(JSON.stringify({ events, error, messages, interrupts }));
}
