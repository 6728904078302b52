// The queue on the page, with those who have waited longest first.

import { h, setText, sync } from "../shared/dom.js";
import { inWords } from "../shared/request.js";
import { groupOf, keyOf } from "./queue.js";

const GROUPS = ["yours", "waiting", "approvals", "others"];
const LONG_WAIT_SECONDS = 300;

export class QueueList {
  constructor(t, language, choose) {
    Object.assign(this, { t, language, choose, clocks: new Map() });
    this.element = h("nav", { class: "queue", "aria-label": t("queue") });
  }

  show(items, chosen) {
    const { t } = this;
    const rows = GROUPS.flatMap((group) => {
      const members = [...items.values()].filter((item) => groupOf(item) === group);
      const heading = (count) =>
        h("h2", { class: "row" }, t(group), h("span", { class: "count" }, `${count}`));
      return members.length
        ? [[group, members.length, heading], ...members.map((item) => this.row(item, chosen))]
        : [];
    });
    sync(
      this.element,
      rows.length ? rows : [["empty", 0, () => h("p", { class: "blank" }, t("empty"))]],
    );
    // The times change in place. To draw a row again could lose a click that is under way.
    for (const [key, clock] of this.clocks) {
      if (!items.has(key)) this.clocks.delete(key);
      const { waited, status } = items.get(key) ?? {};
      const isWaiting = status === "waiting_for_staff";
      setText(clock, isWaiting && duration(waited, this.language));
      clock.classList.toggle("error", isWaiting && waited >= LONG_WAIT_SECONDS);
    }
  }

  row(item, chosen) {
    const { t } = this;
    const key = keyOf(item);
    const tools = item.approvals.map(({ tool }) => inWords(tool)).join(", ");
    const detail =
      groupOf(item) === "others"
        ? t("withColleague", { name: item.staff })
        : item.reason || item.title;
    const draw = () => {
      this.clocks.set(key, h("small", { class: "clock" }));
      return h(
        "button",
        {
          class: "item",
          "aria-current": key === chosen && "true",
          onclick: () => this.choose(item),
        },
        h(
          "span",
          { class: "row" },
          h("b", { class: "clip grow" }, h("bdi", {}, customerName(item, t))),
          this.clocks.get(key),
        ),
        detail && h("small", { class: "clip" }, h("bdi", {}, detail)),
        tools && h("small", { class: "clip tag" }, tools),
      );
    };
    return [key, [detail, tools, key === chosen], draw];
  }
}

export function customerName({ user_id }, t) {
  if (user_id?.startsWith("visitor:")) return t("visitor", { id: user_id.slice(8, 14) });
  return user_id ?? t("anonymous");
}

function duration(seconds, language) {
  const [size, unit] =
    seconds < 60 ? [1, "second"] : seconds < 7200 ? [60, "minute"] : [3600, "hour"];
  return Math.floor(seconds / size).toLocaleString(language, { style: "unit", unit });
}
