// What the chat keeps in the browser, where other tabs and later visits find it.

export class Saved {
  constructor(...scope) {
    this.prefix = `shirube${JSON.stringify(scope)}`;
    // Where storage is forbidden or full, values last as long as the page.
    this.unsaved = new Map();
  }

  get(name) {
    if (this.unsaved.has(name)) return this.unsaved.get(name);
    try {
      return JSON.parse(localStorage.getItem(this.prefix + name));
    } catch {
      return null;
    }
  }

  /** `null` removes it. */
  set(name, value) {
    this.unsaved.delete(name);
    try {
      if (value === null) localStorage.removeItem(this.prefix + name);
      else localStorage.setItem(this.prefix + name, JSON.stringify(value));
    } catch {
      this.unsaved.set(name, value);
    }
  }

  /** The values whose names begin with `start`. */
  all(start) {
    let stored = [];
    try {
      stored = Object.keys(localStorage).filter((key) => key.startsWith(this.prefix));
    } catch {
      // There are only the unsaved ones.
    }
    const names = new Set([
      ...stored.map((key) => key.slice(this.prefix.length)),
      ...this.unsaved.keys(),
    ]);
    return [...names]
      .filter((name) => name.startsWith(start))
      .map((name) => this.get(name))
      .filter(Boolean);
  }

  /** Run `work` in one tab at a time. A page on plain HTTP has no locks, and runs it at once. */
  exclusively(name, work) {
    return navigator.locks ? navigator.locks.request(this.prefix + name, work) : work();
  }
}
