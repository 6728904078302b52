// Building and updating elements. Text is only ever added as text, never as markup.

/** An element. `onx` is a listener, and an attribute that is false or missing is left out. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

const ICONS = {
  chat: "M21 11.5a8.5 8.5 0 0 1-12.4 7.5L3 21l2-5.6A8.5 8.5 0 1 1 21 11.5z",
  close: "M6 6l12 12M18 6L6 18",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M8 8h8v8H8zM10 10h4v4h-4zM12 10v4",
  image:
    "M5 4h14a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM4 18l6-6 4 4 2-2 4 4M16 9h.01",
  history: "M3 12a9 9 0 1 0 3-6.7L3 8M3 3v5h5M12 8v4l3 2",
  plus: "M12 5v14M5 12h14",
  edit: "M4 20l1-4L16 5a2.1 2.1 0 0 1 3 3L8 19z",
  good: "M7 11v9H3v-9zM7 11l4-8c2 0 3 1 3 3v3h5a2 2 0 0 1 2 2l-1.5 7.5A2 2 0 0 1 17.5 20H7",
  bad: "M17 13V4h4v9zM17 13l-4 8c-2 0-3-1-3-3v-3H5a2 2 0 0 1-2-2l1.5-7.5A2 2 0 0 1 6.5 4H17",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  back: "M15 5l-7 7 7 7",
  person: "M12 12a4 4 0 1 0 0-8 4 4 0 0 0 0 8zM4 21a8 6 0 0 1 16 0",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

export function iconButton(name, label, onclick, attributes = {}) {
  return button(icon(name), onclick, {
    class: `icon ${name}`,
    "aria-label": label,
    title: label,
    ...attributes,
  });
}

const drawn = new WeakMap();

/**
 * Make `parent`'s children match `rows`, each of which is `[key, data, draw]` or falsy.
 * A row is drawn again only if its data has changed, so selection and focus survive elsewhere.
 */
export function sync(parent, rows) {
  const [before, after] = [drawn.get(parent) ?? new Map(), new Map()];
  const focused = parent.getRootNode().activeElement;
  let refocus;
  for (const [key, data, draw] of rows.filter(Boolean)) {
    const [old, version] = [before.get(key), JSON.stringify(data)];
    const row = old && old.version === version ? old : { version, element: draw(data) };
    if (row !== old && old?.element.contains(focused)) {
      refocus = controlsOf(row.element)[controlsOf(old.element).indexOf(focused)];
    }
    after.set(key, row);
  }
  for (const [key, row] of before) if (after.get(key) !== row) row.element.remove();
  let next = parent.firstChild;
  for (const { element } of after.values()) {
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
  drawn.set(parent, after);
  refocus?.focus({ preventScroll: true });
}

function controlsOf(element) {
  return [element, ...element.querySelectorAll("button, a, input, summary")];
}

/** Change an element's text only if it differs, or a screen reader would say it again. */
export function setText(element, text) {
  if (element.textContent !== (text || "")) element.textContent = text || "";
}

/**
 * A shadow root. Its styles are a constructed sheet, which a strict content security policy allows.
 */
export function shadowOf(host, ...styles) {
  const [root, sheet] = [host.attachShadow({ mode: "open" }), new CSSStyleSheet()];
  sheet.replaceSync(styles.join(""));
  root.adoptedStyleSheets = [sheet];
  return root;
}

/** A function that runs `draw` once before the next frame, however often it is called. */
export function oncePerFrame(draw) {
  let due = false;
  return () => {
    if (due) return;
    due = true;
    requestAnimationFrame(() => {
      due = false;
      draw();
    });
  };
}

/** The language of an element, if it is one that `Intl` accepts. */
export function languageOf(element) {
  try {
    return Intl.getCanonicalLocales(element.closest("[lang]")?.lang)[0];
  } catch {
    return undefined;
  }
}
