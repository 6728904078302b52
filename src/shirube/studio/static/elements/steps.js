// A conversation's steps as rows, and its failures and waits in plain words.

import { h } from "../../../frontend/static/shared/dom.js";
import { counted, dollars, duration, indented, toneOf } from "../format.js";

const MODEL_FAILURES = {
  auth: "The model's provider refused the API key.",
  quota: "The account at the model's provider has run out of credit or quota.",
  not_found: "The provider has no such model.",
  bad_request: "The model's provider refused the request.",
  context_overflow: "The conversation was too long for the model.",
  rate_limit: "The model's provider is limiting the rate of requests.",
  overloaded: "The model's provider is overloaded.",
  server: "The model's provider had an error.",
  connection: "The connection to the model failed.",
  timeout: "The model took too long to reply.",
  bad_response: "The model's reply could not be read.",
};
const RUN_FAILURES = {
  model_error: "The model gave no usable reply.",
  tool_error: "A tool failed.",
  timeout: "The run reached its time limit.",
  max_turns: "The run reached its limit of turns.",
  budget_exceeded: "The run reached a limit on spending.",
  output_validation: "The answer did not fit the agent's output type.",
  store_error: "The store failed.",
  mcp_error: "An MCP server failed.",
};
// The transcript's own notice has said these.
const ENDINGS = ["cancelled", "aborted", "guardrail_tripwire"];
const WAITS_SECONDS = [600, 300, 120, 60, 30, 15, 5];

const note = (...text) => h("p", { class: "step" }, text);
const name = (text) => h("b", {}, text);

const ROWS = {
  tool: (call) =>
    h(
      "details",
      { class: "call" },
      h(
        "summary",
        { class: "row" },
        h("code", {}, call.name),
        h("span", { class: "clip grow" }, call.arguments),
        h("span", { class: `badge ${toneOf(call.status)}` }, call.status),
      ),
      h("h3", {}, "Arguments"),
      h("pre", {}, indented(call.arguments)),
      call.result != null && [h("h3", {}, "Result"), h("pre", {}, indented(call.result))],
    ),
  handoff: ({ from, to }) => note(name(from), " handed off to ", name(to)),
  masked: ({ text }) =>
    h(
      "details",
      { class: "step own" },
      h("summary", {}, "Personal data was masked"),
      h("p", { class: "plain" }, text),
    ),
  guardrail: ({ name: guardrail, stage, action, reason }) =>
    note(
      name(guardrail),
      action === "block" ? " blocked " : " redacted ",
      stage === "tool" ? "a tool's data." : `the ${stage}.`,
      reason && ` ${reason}`,
    ),
  repair: () => note("The answer did not fit its type, so the model was asked again."),
  length: () => h("p", { class: "step wary" }, "This answer was cut off by the token limit."),
  run: (run) => h("div", { class: "ending" }, failureOf(run), receipt(run)),
};

export const stepRow = (step) => ROWS[step.kind](step);

function failureOf({ error, model_failures: failures }) {
  if (error && !ENDINGS.includes(error)) {
    const cause = error === "model_error" && MODEL_FAILURES[failures.at(-1)];
    return h("p", { class: "step error" }, cause || (RUN_FAILURES[error] ?? "The run failed."));
  }
  if (!failures.length) return null;
  return note(`${counted(failures.length, "model call")} failed. `, MODEL_FAILURES[failures.at(-1)]);
}

function receipt({ id, status, turns, tokens, cost_usd, duration_ms }) {
  const figures = status !== "running" && [
    counted(turns, "turn"),
    counted(tokens, "token"),
    cost_usd != null && dollars(cost_usd),
    duration(duration_ms),
  ];
  return h(
    "p",
    { class: "receipt" },
    (figures || []).filter(Boolean).map((figure) => h("span", {}, figure)),
    h("a", { href: `#run?${new URLSearchParams({ id })}` }, "Open run"),
  );
}

/** Why no answer is coming yet, if that needs saying. `silence` is the seconds since any update. */
export function progressText(progress, draft, silence) {
  const { tool, failures = [], seconds = silence } = progress ?? {};
  if (failures.length && !draft) {
    const cause = MODEL_FAILURES[failures.at(-1)] ?? "The model call failed.";
    return `${cause} Trying again (attempt ${failures.length + 1}).`;
  }
  const waited = WAITS_SECONDS.find((wait) => wait <= (draft ? silence : seconds));
  if (!waited) return null;
  const time = waited < 60 ? `${waited} seconds` : counted(waited / 60, "minute");
  if (tool) return `The tool ${tool} has been running for over ${time}.`;
  return `${progress ? "The model has sent nothing" : "Nothing has come"} for over ${time}. Esc stops it.`;
}
