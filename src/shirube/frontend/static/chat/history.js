// The customer's past conversations, to open, rename or delete.

import { button, h, iconButton, sync } from "../shared/dom.js";

export class History {
  /**
   * `attempt(work)` reports a failure. `open(id)` and `deleted(id)` tell the chat what was chosen.
   */
  constructor(t, api, { language, attempt, open, deleted }) {
    Object.assign(this, { t, api, language, attempt, open, deleted });
    this.element = h("ul", {
      class: "past",
      "aria-label": t("history"),
      tabindex: -1,
      hidden: true,
    });
  }

  async load() {
    this.asking = {};
    await this.attempt(async () => {
      this.conversations = (await this.api.json("GET", "/conversations")).conversations;
    });
    this.show(this.asking);
  }

  /** `asking` is a row's id and the name of the form that replaces it. */
  show(asking = {}) {
    this.asking = asking;
    const rows = (this.conversations ?? []).map((each) => {
      const form = asking.id === each.id ? asking.form : "row";
      return [each.id, [each, form], () => h("li", { class: "row" }, this[form](each))];
    });
    const none = () => h("li", { class: "notice" }, this.t("noHistory"));
    sync(this.element, this.conversations?.length === 0 ? [["none", 0, none]] : rows);
    this.element.querySelector("input, .danger")?.focus();
  }

  row({ id, title, updated_at }) {
    const { t } = this;
    const name = title || t("untitled");
    const date = new Date(updated_at).toLocaleString(this.language, {
      dateStyle: "medium",
      timeStyle: "short",
    });
    return [
      h(
        "button",
        { class: "grow", onclick: () => this.open(id) },
        h("span", { class: "clip", dir: "auto" }, name),
        h("small", {}, date),
      ),
      iconButton("edit", t("rename", { title: name }), () => this.show({ id, form: "renaming" })),
      iconButton("trash", t("delete", { title: name }), () => this.show({ id, form: "deleting" })),
    ];
  }

  renaming({ id, title }) {
    const save = () =>
      input.value.trim() &&
      this.change(() => this.api.conversation(id).post("rename", { title: input.value }));
    const onkeydown = (event) => event.key === "Enter" && !event.isComposing && save();
    const input = h("input", {
      class: "grow",
      value: title,
      maxlength: 200,
      dir: "auto",
      "aria-label": this.t("titleField"),
      onkeydown,
    });
    return [
      input,
      button(this.t("save"), save, { class: "primary" }),
      button(this.t("cancel"), () => this.show()),
    ];
  }

  deleting({ id, title }) {
    const remove = () =>
      this.change(() =>
        this.api
          .conversation(id)
          .delete()
          .then(() => this.deleted(id)),
      );
    return [
      h(
        "span",
        { class: "grow" },
        this.t("deleteQuestion"),
        h("small", { class: "clip", dir: "auto" }, title),
      ),
      button(this.t("deleteYes"), remove, { class: "danger error" }),
      button(this.t("cancel"), () => this.show()),
    ];
  }

  async change(work) {
    if (!(await this.attempt(work))) return;
    this.element.focus();
    await this.load();
  }
}
