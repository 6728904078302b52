// The staff's inbox, as `GET /inbox` serves it.
import { headers } from "../api.js";
import { html } from "../parts.js";
import { NoAgent } from "./chat.js";

const authorise = (element) => element && (element.headers = headers);

export const Inbox = ({ overview }) =>
  overview.agent
    ? html`<shirube-inbox ref=${authorise} api="api/as-staff" />`
    : html`<${NoAgent} title="Inbox" icon="inbox" purpose="answer as staff" />`;
