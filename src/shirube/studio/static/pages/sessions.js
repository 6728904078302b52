// What the lists of a user's sessions share, in Chat and in Users.
import { moment } from "../format.js";
import { Text, html } from "../parts.js";

export const Title = ({ session }) => html`<${Text} text=${session.title || session.id} />`;

export const dated = ({ updated_at }) =>
  moment(updated_at, { dateStyle: "medium", timeStyle: "short" });

export const Paging = ({ page, more, onPage }) =>
  (page > 0 || more) &&
  html`
    <div class="paging">
      <button disabled=${!page} onClick=${() => onPage(page - 1)}>Newer</button>
      <button disabled=${!more} onClick=${() => onPage(page + 1)}>Older</button>
    </div>
  `;
