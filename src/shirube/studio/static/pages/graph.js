// A user's graph: its picture, and beside it each fact with its confidence and source.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { counted, percent } from "../format.js";
import { Empty, Text, When, html, moveBetweenRows } from "../parts.js";
import { to } from "../route.js";
import { Picture, ends, phrase } from "./picture.js";

const MOST_DRAWN = 80;

/** `onFilter` is told what to ask the server for, which looks among all of the user's facts. */
export function Graph({ user: { facts: given, fact_count, has_graph, more_facts }, onFilter }) {
  const [chosen, choose] = useState({}); // A `fact` or a `node`.
  const matching = given.map((fact) => {
    return { ...fact, id: JSON.stringify([...ends(fact), fact.relation, fact.ended_at]) };
  });
  const facts = matching.slice(0, MOST_DRAWN);
  const listed = facts.filter((fact) => !chosen.node || ends(fact).includes(chosen.node));
  const strongest = matching.length > facts.length || more_facts;

  if (!fact_count) {
    return html`
      <section class="card" aria-label="Graph">
        <${Empty} title=${has_graph ? "No facts yet" : "This agent has no graph"}>
          ${
            has_graph
              ? "They appear a few seconds after this user says something such as “I live in Lisbon”."
              : "Give it graph=True to gather facts from what each user says."
          }
        <//>
      </section>
    `;
  }
  return html`
    <section class="stack" aria-label="Graph">
      <header class="row">
        <h2>
          Graph <small>${strongest && "the strongest "}${counted(facts.length, "fact")}</small>
        </h2>
        <label class="inline">
          <input type="checkbox" onChange=${({ target }) => onFilter({ past: target.checked })} />
          Past facts
        </label>
        <input
          type="search"
          aria-label="Filter facts"
          placeholder="Filter facts"
          onInput=${({ target }) => {
            onFilter({ facts: target.value });
            choose({});
          }}
        />
      </header>
      <div class="card graph">
        <${Picture} facts=${facts} chosen=${chosen} onChoose=${choose} />
        <ul class="facts" aria-label="Facts" onKeyDown=${moveBetweenRows}>
          ${listed.map(
            (fact) => html`
              <${Fact}
                key=${fact.id}
                fact=${fact}
                open=${fact.id === chosen.fact}
                onChoose=${choose}
              />
            `,
          )}
          ${!listed.length && html`<li class="aside">No fact matches.</li>`}
        </ul>
      </div>
    </section>
  `;
}

function Fact({ fact, open, onChoose }) {
  const item = useRef();
  useLayoutEffect(() => {
    if (open) item.current.scrollIntoView({ block: "nearest" });
  }, [open]);
  return html`
    <li ref=${item} class=${fact.ended_at ? "ended" : ""}>
      <button
        data-row
        aria-expanded=${open}
        onClick=${() => onChoose(open ? {} : { fact: fact.id })}
      >
        <span>
          <${Text} text=${fact.subject} /> <span class="faint">${phrase(fact)}</span>${" "}
          <b><${Text} text=${fact.object} /></b>
        </span>
        <span class="figure faint" title="Confidence">${percent(fact.confidence)}</span>
      </button>
      ${
        open &&
        html`
          <div class="source">
            <blockquote>
              <${Text} text=${fact.source || "Its source is no longer kept."} />
            </blockquote>
            <p class="faint">
              ${fact.mentions > 1 ? `Said ${fact.mentions} times, last ` : "Said "}
              <${When} time=${fact.said_at} />.${" "}
              ${fact.ended_at && html`Ended <${When} time=${fact.ended_at} />. `}
              ${fact.run_id && html`<a href=${to("run", { id: fact.run_id })}>Open run</a>`}
            </p>
          </div>
        `
      }
    </li>
  `;
}
