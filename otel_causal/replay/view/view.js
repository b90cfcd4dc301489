// Stepping through the possible orders: what has happened, and what may come next.

const MOST_OFFERED = 24, MOST_RECENT = 6;
const VERBS = { start: "starts", end: "ends", send: "sends", receive: "receives" };

let graph; // built once: a page with a replay is never live

addView((data, width) => {
  if (!data.replay) return null;
  graph ??= graphOf(data.replay);
  const walk = walkOf(chosenSteps()), isAlone = !data.clocks;
  queueMicrotask(scrollToNow);
  const replay = section(
    "replay", isAlone ? "Replay" : "Replay of the first trace", lead(isAlone),
    html("div", { class: "spread" }, controls(walk), viewSwitch()),
    progress(walk, data.replay.failure),
    state.scope === "process" ? processCards(walk) : wholeSystem(walk, width),
  );
  const asking = askingSection(data.replay);
  return data.replay.asked?.length ? [asking, replay] : [replay, asking];
});

// Moving

// As far as the address has a possible order. With none, the page opens at the failure.
function chosenSteps() {
  if (state.steps === undefined) return graph.suggested.slice(0, graph.failure);
  const waits = graph.before.map((earlier) => earlier.length), taken = new Set();
  const pass = (node) => graph.after[node].forEach((later) => --waits[later] || graph.events[later] || pass(later));
  for (const event of state.steps.split(".").map(eventAt)) {
    if (!event || waits[event.index] || taken.has(event)) break;
    taken.add(event);
    pass(event.index);
  }
  return [...taken];
}

const eventAt = (text) => (/^\d+$/.test(text) ? graph.events[Number(text)] : undefined);

function go(taken, also = {}) {
  const key = document.activeElement?.dataset.key;
  choose({ steps: taken.map((event) => event.index).join("."), at: page.data.clocks ? "replay" : null, ...also });
  // What was pressed may be gone, and the keys need the focus to stay in this section.
  if (!key || !document.activeElement.closest("#replay")) {
    document.querySelector("#replay .moves button").focus({ preventScroll: true });
  }
}

const take = (event) => go([...chosenSteps(), event]);

// Each has the order that it leads to, or nothing if it would not move. The failure comes with its reasons.
function moves({ taken, left, frontier }) {
  const failing = graph.suggested.slice(0, graph.failure);
  return [
    { label: "Step", key: "n", to: left.length > 0 && [...taken, frontier[0]] },
    { label: "Back", key: "b", to: taken.length > 0 && taken.slice(0, -1) },
    { label: "Reset", key: "r", to: taken.length > 0 && [] },
    { label: "Finish", key: "e", to: left.length > 0 && [...taken, ...left] },
    failing.length > 0 && { label: "Show the failure", key: "f", to: failing, also: { first: null, second: null } },
  ].filter(isShown);
}

// Letters, since the arrows, Home and End are for scrolling.
addEventListener("keydown", (press) => {
  const { key, target, altKey, ctrlKey, metaKey } = press;
  const isOurs = target.closest("#replay") || !page.data.clocks;
  if (!graph || !isOurs || target.matches("select") || altKey || ctrlKey || metaKey) return;
  const walk = walkOf(chosenSteps()), chosen = /^[1-9]$/.test(key) && walk.frontier[key - 1];
  const { to, also } = chosen ? { to: [...walk.taken, chosen] } : moves(walk).find((move) => move.key === key) ?? {};
  if (!to) return;
  press.preventDefault();
  go(to, also);
});

// Words and controls

const eventWords = (event) => `${event.name} ${VERBS[event.kind]}`;
const placedWords = (event) => `${eventWords(event)} in ${event.process}`;
const timeWords = (ns) => (isShown(ns) ? duration(ns, 10 * US) : NOTHING);
const toneOf = (event) => (event.span.isMarked ? "problem" : graph.colour(event.service));

function lead(isAlone) {
  const followed = graph.failure ? "the order that breaks the check" : "the suggested order";
  return `Choose any event that may come next, or let Step follow ${followed}.`
    + ` Keys${isAlone ? "" : ", from within this section"}: n step, b back, r reset, e finish,`
    + ` 1 to 9 choose${graph.failure ? ", f failure" : ""}.`;
}

function controls(walk) {
  // Not `disabled`, which would drop the focus at either end of the order.
  const button = ({ label, key, to, also }) => html("button", {
    "data-key": `move-${key}`, "aria-keyshortcuts": key, "aria-disabled": `${!to}`, onclick: () => to && go(to, also),
  }, label);
  return html("div", { class: "moves" }, moves(walk).map(button));
}

function viewSwitch() {
  const option = (label, isPerProcess) => ({
    label, checked: isPerProcess === (state.scope === "process"), pick: () => choose({ scope: isPerProcess && "process" }),
  });
  return choices("scope", "View", [option("Whole system", false), option("Per process", true)]);
}

function progress(walk, failure) {
  const last = walk.taken.at(-1);
  return [
    html("p", { id: "progress" },
      html("b", {}, `${number(walk.taken.length)} of ${counted(graph.events.length, "event")}.`),
      last && ` Last: ${placedWords(last)}.`),
    graph.marked.length > 0 && html("p", { id: "marked" }, markedWords(walk, failure)),
  ];
}

function markedWords({ done }, failure) {
  const stage = ({ start, end }) => (done.has(end) ? "has ended" : done.has(start) ? "is open" : "has not started");
  const named = ({ start }) => `${start.name} in ${start.process}`;
  // A counterexample ends with its failure, which stands until one of the two spans ends.
  const [first, second] = graph.marked, needsFirst = graph.suggested.indexOf(first.start) < graph.failure;
  const hasFailed = done.has(second.start) && (done.has(first.start) || !needsFirst) && !done.has(first.end) && !done.has(second.end);
  return hasFailed
    ? html("span", { class: "problem" }, failure)
    : `Marked: ${graph.marked.map((span) => `${named(span)} ${stage(span)}`).join("; ")}.`;
}

function offers(events, { frontier }, words) {
  const button = (event) => {
    const place = frontier.indexOf(event);
    return html(
      "button", { class: toneOf(event), "data-key": `next-${place}`, onclick: () => take(event) },
      html("b", {}, place + 1), " ", html("span", {}, words(event)),
      isShown(event.corrected_ns) && html("span", { class: "note" }, `at ${timeWords(event.corrected_ns)}`),
    );
  };
  const more = events.length - MOST_OFFERED;
  return html("div", { class: "offers" },
    events.slice(0, MOST_OFFERED).map(button),
    more > 0 && html("span", { class: "note" }, `and ${number(more)} more in the lanes`));
}

