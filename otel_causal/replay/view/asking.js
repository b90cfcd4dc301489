// Whether two events are ordered, and why. It gives the answers that `replay --ask` does.

const RUNS = ["process", "clock", "replay-clock"]; // several steps for one of these read as one

function askingSection(replay) {
  const { pair, title, answer } = asking(replay);
  return section(
    "asking", title, "Choose any two events.",
    html("div", { class: "switch asking" }, eventList("first", "First", pair[0]), eventList("second", "Second", pair[1])),
    html("div", { id: "relation", "aria-live": "polite" }, answer),
  );
}

function asking({ asked = [], reasons, words, failure }) {
  const pair = [state.first ?? `${asked[0]}`, state.second ?? `${asked[1]}`].map(eventAt);
  const isFailure = failure && pair.every((event, at) => event?.index === asked[at]);
  const title = isFailure ? "Why this order is possible" : "Are two events ordered?";
  return { pair, title, answer: pair.every(Boolean) ? [relation(...pair, reasons, words)].flat() : [] };
}

// With no redraw, after which a list would have forgotten the letters typed so far.
function ask(changes) {
  remember({ ...changes, at: "asking" }, true);
  const { title, answer } = asking(page.data.replay);
  document.querySelector("#asking h2").replaceChildren(title);
  document.getElementById("relation").replaceChildren(...answer);
}

const described = (event) => `"${event.name}" ${VERBS[event.kind]} in ${event.process} (id=${event.span_id})`;

function eventList(key, label, chosen) {
  const option = (event) => html("option", { value: event.index, selected: event === chosen }, `${eventWords(event)} (id=${event.span_id})`);
  const byProcess = [...groups(graph.suggested, (event) => event.process)];
  const onchange = ({ target }) => ask({ [key]: target.value });
  return html("label", {}, label, html(
    "select", { "data-key": `ask-${key}`, "aria-label": `${label} event`, onchange },
    html("option", { value: "" }, "Choose an event"),
    byProcess.map(([process, events]) => html("optgroup", { label: process }, events.map(option))),
  ));
}

function relation(first, second, reasons, words) {
  if (first === second) return "Those are one and the same event.";
  const before = chain(first, second, reasons), steps = before ?? chain(second, first, reasons);
  const [one, other] = [first, second].map(described);
  if (!steps) return [html("b", {}, `Concurrent: nothing orders ${one} and ${other}.`), sentences([whyUnordered(first, second, words)])];
  const told = ([from, to, reason]) => `${described(from)} before ${described(to)}, because ${words.reasons[reason]}`;
  return [html("b", {}, `${one} ${before ? "before" : "after"} ${other}, in every possible order:`), sentences(steps.map(told))];
}

function whyUnordered(first, second, { unjoined, limits }) {
  const [one, other] = [first, second].map((event) => new Map(limits).get(event.clock));
  if (first.clock === second.clock) return `${unjoined}, and ${one[0]}.`;
  return `${unjoined}, and their times do not settle it: ${[...new Set([one[1], other[1]])].join(" and ")}.`;
}

// The shortest, and one of causes if there is one, since those explain best.
function chain(first, second, reasons) {
  for (const avoided of ["bounds", null]) {
    const cameFrom = new Map([[first.index, null]]);
    for (const node of cameFrom.keys()) {
      graph.after[node].forEach((later, edge) => {
        if (!cameFrom.has(later) && reasons[node][edge] !== avoided) cameFrom.set(later, [node, reasons[node][edge]]);
      });
    }
    if (cameFrom.has(second.index)) return stepsTo(second, cameFrom);
  }
  return null;
}

function stepsTo(last, cameFrom) {
  const steps = [];
  for (let link = cameFrom.get(last.index); link; link = cameFrom.get(link[0])) {
    const [node, reason] = link, event = graph.events[node];
    if (!event) continue; // a gate
    if (steps[0]?.[2] === reason && RUNS.includes(reason)) steps[0][0] = event;
    else steps.unshift([event, steps[0]?.[0] ?? last, reason]);
  }
  return steps;
}
