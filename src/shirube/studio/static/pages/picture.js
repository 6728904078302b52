// Facts as nodes and arrows. The layout is settled before it is drawn, so nothing drifts.
import { forceCollide, forceLink, forceManyBody, forceSimulation, forceX, forceY } from "d3-force";
import { useMemo, useRef, useState } from "preact/hooks";
import { percent } from "../format.js";
import { html } from "../parts.js";

const LEAST = { width: 560, height: 380 };
const LABEL_CHARS = 22;
const MOST_LABELLED = 24;
const WHOLE = { x: 0, y: 0, scale: 1 };

export const phrase = (fact) => fact.relation.toLowerCase().replaceAll("_", " ");
export const ends = (fact) => [
  `${fact.subject_type}:${fact.subject}`,
  `${fact.object_type}:${fact.object}`,
];

function layOut(facts) {
  const nodes = new Map();
  const place = (id, name, type) => {
    const user = type === "user";
    if (!nodes.has(id)) nodes.set(id, { id, name, type, radius: user ? 13 : 8, user });
    return nodes.get(id);
  };
  const links = facts.map((fact) => ({
    source: place(ends(fact)[0], fact.subject, fact.subject_type),
    target: place(ends(fact)[1], fact.object, fact.object_type),
  }));
  const all = [...nodes.values()];
  forceSimulation(all)
    .force(
      "link",
      forceLink(links)
        .distance(165)
        .strength(facts.length > 16 ? 0.15 : 0.8),
    )
    .force("apart", forceManyBody().strength(-520))
    .force("labels", forceCollide(44))
    .force("x", forceX().strength(0.02))
    .force("y", forceY().strength(0.05))
    .stop()
    .tick(300);
  const [[x, width], [y, height]] = [
    span(all, "x", 170, LEAST.width),
    span(all, "y", 80, LEAST.height),
  ];
  return { nodes, box: { x, y, width, height } };
}

/** The middle and the size of the nodes along one axis. */
function span(nodes, axis, margin, least) {
  const places = nodes.length ? nodes.map((node) => node[axis]) : [0];
  const [low, high] = [Math.min(...places), Math.max(...places)];
  return [(low + high) / 2, Math.max(least, high - low + margin)];
}

export function Picture({ facts, chosen, onChoose }) {
  const shape = facts
    .map((fact) => fact.id)
    .sort()
    .join();
  const { nodes, box } = useMemo(() => layOut(facts), [shape]);
  const [view, setView] = useState(WHOLE);
  const svg = useRef();
  const zoom = (by) => setView({ ...view, scale: Math.min(8, Math.max(0.5, view.scale * by)) });

  /** Moves `node`, or the whole view. A press that goes nowhere chooses instead. */
  const press = (choice, node) => (down) => {
    down.stopPropagation();
    if (down.button) return;
    const [from, perPixel] = [{ ...(node ?? view) }, 1 / svg.current.getScreenCTM().a];
    const released = new AbortController();
    let moved = false;
    const move = ({ clientX, clientY }) => {
      const [x, y] = [clientX - down.clientX, clientY - down.clientY];
      if (!(moved ||= Math.hypot(x, y) > 3)) return;
      const by = node ? perPixel : -perPixel;
      const place = { x: from.x + x * by, y: from.y + y * by };
      if (node) Object.assign(node, place);
      setView({ ...view, ...(!node && place) });
    };
    const release = ({ type }) => {
      released.abort();
      if (!moved && type === "pointerup") onChoose(choice);
    };
    addEventListener("pointermove", move, released);
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, release, released);
  };
  function onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // A plain wheel scrolls the page.
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 300));
  }

  const lit = facts.filter((fact) => fact.id === chosen.fact || ends(fact).includes(chosen.node));
  const dim = (among) => (lit.length && !among ? "dim" : "");
  const labelled = facts.length <= MOST_LABELLED * view.scale ** 2;
  const [width, height] = [box.width / view.scale, box.height / view.scale];
  const corner = [box.x + view.x - width / 2, box.y + view.y - height / 2];
  const pair = (fact) => ends(fact).sort().join();
  return html`
    <div class="picture">
      <svg
        ref=${svg}
        role="img"
        aria-label="The facts, drawn as a graph"
        viewBox=${[...corner, width, height].join(" ")}
        onPointerDown=${press({})}
        onWheel=${onWheel}
      >
        ${facts.map((fact) => {
          const [from, onto] = ends(fact).map((id) => nodes.get(id));
          const parallel = facts.filter((other) => pair(other) === pair(fact));
          const lane = parallel.indexOf(fact) - (parallel.length - 1) / 2;
          const { line, head, label } = arrow(from, onto, from.id < onto.id ? lane : -lane);
          const isLit = lit.includes(fact);
          return html`
            <g
              key=${fact.id}
              class="edge ${dim(isLit)} ${isLit ? "lit" : ""} ${fact.ended_at ? "ended" : ""}"
              onPointerDown=${press({ fact: fact.id })}
            >
              <title>${`${phrase(fact)}, ${percent(fact.confidence)}: ${fact.source}`}</title>
              <path class="reach" d=${line} />
              <path class="line" d=${line} stroke-width=${0.5 + 1.5 * fact.confidence} />
              <path class="head" d="M0 0l-8 -3.5v7z" transform=${head} />
              ${
                (labelled || isLit) &&
                html`
                  <text transform=${label}>${short(phrase(fact))} ${percent(fact.confidence)}</text>
                `
              }
            </g>
          `;
        })}
        ${[...nodes.values()].map(
          (node) => html`
            <g
              key=${node.id}
              class="node ${node.user ? "user" : ""} ${dim(lit.some((f) => ends(f).includes(node.id)))}"
              transform="translate(${node.x} ${node.y})"
              onPointerDown=${press({ node: node.id }, node)}
            >
              <title>${node.name} (${node.type})</title>
              <circle r=${node.radius} />
              <text y=${node.y < box.y - 40 ? -node.radius - 7 : node.radius + 16}
                >${short(node.name)}</text
              >
            </g>
          `,
        )}
      </svg>
      <div class="zoom">
        <button aria-label="Zoom in" onClick=${() => zoom(1.3)}>+</button>
        <button aria-label="Zoom out" onClick=${() => zoom(1 / 1.3)}>−</button>
        <button onClick=${() => setView(WHOLE)}>Fit</button>
      </div>
    </div>
  `;
}

function short(text) {
  const letters = [...text];
  return letters.length > LABEL_CHARS ? `${letters.slice(0, LABEL_CHARS - 1).join("")}…` : text;
}

/** A curve between two nodes. Facts that share both ends each take their own `lane`. */
function arrow(from, onto, lane) {
  const angle = Math.atan2(onto.y - from.y, onto.x - from.x);
  const aside = (by) => ({
    x: (from.x + onto.x) / 2 - Math.sin(angle) * lane * by,
    y: (from.y + onto.y) / 2 + Math.cos(angle) * lane * by,
  });
  const [bend, middle] = [aside(56), aside(28)];
  const arrival = Math.atan2(onto.y - bend.y, onto.x - bend.x);
  const before = (gap) => `${onto.x - Math.cos(arrival) * gap} ${onto.y - Math.sin(arrival) * gap}`;
  const degrees = (radians) => (radians * 180) / Math.PI;
  const upright = degrees(angle) + (Math.cos(angle) < 0 ? 180 : 0);
  return {
    line: `M${from.x} ${from.y}Q${bend.x} ${bend.y} ${before(onto.radius + 8)}`,
    head: `translate(${before(onto.radius + 2)}) rotate(${degrees(arrival)})`,
    label: `translate(${middle.x} ${middle.y}) rotate(${upright}) translate(0 -5)`,
  };
}
