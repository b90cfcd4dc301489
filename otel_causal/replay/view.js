// Stepping through the possible orders: what has happened, and what may come next.

const TRACK = 38, LEAST_COLUMN = 30, MOST_COLUMN = 96, MARGIN = 22, TOP = 22;
const MOST_OFFERED = 24, MOST_RECENT = 6;
const VERBS = { start: "starts", end: "ends", send: "sends", receive: "receives" };

let graph; // built once: a page with a replay is never live

addView((data, width) => {
  if (!data.replay) return null;
  graph ??= graphOf(data.replay);
  state.taken ??= graph.suggested.slice(0, graph.failure);
  const walk = walkOf(state.taken), isAlone = !data.clocks;
  queueMicrotask(scrollToNow);
  return section(
    "replay", isAlone ? "Replay" : "Replay of the worst trace", lead(isAlone),
    html("div", { class: "spread" }, controls(walk), viewSwitch()),
    progress(walk),
    state.isPerProcess ? processCards(walk) : wholeSystem(walk, width),
  );
});

// The graph

function graphOf({ events: listed, after, arrows, suggested, marked }) {
  const events = listed.map((event, index) => ({ ...event, index }));
  const before = after.map(() => []);
  after.forEach((later, node) => later.forEach((other) => before[other].push(node)));
  const spans = spansOf(events, marked), order = suggested.map((index) => events[index]);
  return {
    events, before, spans, suggested: order,
    arrows: distinctArrows(arrows, events),
    lanes: lanesOf(order, after),
    sorted: sortedNodes(after, before),
    marked: marked.map((index) => events[index].span),
    // A counterexample has shown its failure once every marked span has started.
    failure: Math.max(0, ...marked.map((index) => suggested.indexOf(index) + 1)),
    colour: palette(events.map((event) => event.service)),
  };
}

// Gives each event its `span`. A span's end is the event after its start.
function spansOf(events, marked) {
  const key = (event) => `${event.trace_id} ${event.span_id} ${event.process}`;
  const spans = events.filter((event) => event.kind === "start").map((start) => {
    const end = events[start.index + 1];
    return (start.span = end.span = { start, end, isMarked: marked.includes(start.index) });
  });
  const byKey = new Map(spans.map((span) => [key(span.start), span]));
  for (const event of events) event.span ??= byKey.get(key(event));
  return spans;
}

// A stamp's arrow, from the send itself, says all that the parent's or the link's would.
function distinctArrows(arrows, events) {
  const pair = ([from, to]) => `${events[from].span.start.index} ${events[to].span.start.index}`;
  const stamped = new Set(arrows.filter(([, , reason]) => reason === "message").map(pair));
  return arrows.filter((arrow) => arrow[2] === "message" || !stamped.has(pair(arrow)));
}

function sortedNodes(after, before) {
  const waits = before.map((earlier) => earlier.length);
  const found = [...waits.keys()].filter((node) => !waits[node]);
  for (const node of found) found.push(...after[node].filter((later) => !--waits[later]));
  return found;
}

function reachable(from, edges) {
  const found = new Set(edges[from]);
  for (const node of found) edges[node].forEach((other) => found.add(other));
  return found;
}

// Spans share a track only if they overlap in no order, so a step never moves one up or down.
function lanesOf(order, after) {
  const lanes = new Map();
  for (const { process, span } of order.filter((event) => event.kind === "start")) {
    if (!lanes.has(process)) lanes.set(process, { process, tracks: [] });
    const { tracks } = lanes.get(process);
    let track = tracks.find(({ later }) => later.has(span.start.index));
    if (!track) tracks.push((track = { spans: [] }));
    track.spans.push(span);
    track.later = reachable(span.end.index, after);
  }
  let top = TOP;
  for (const lane of lanes.values()) {
    Object.assign(lane, { top, height: lane.tracks.length * TRACK + 8 });
    lane.tracks.forEach(({ spans }, row) => spans.forEach((span) => (span.y = top + (row + 0.8) * TRACK)));
    top += lane.height;
  }
  return [...lanes.values()];
}

// The walk

function walkOf(taken) {
  const done = new Set(taken), depth = [];
  // A node's depth is the longest chain of events still to come that ends in it. Gates add none.
  for (const node of graph.sorted) {
    const event = graph.events[node];
    const deepest = graph.before[node].reduce((most, earlier) => Math.max(most, depth[earlier]), 0);
    depth[node] = deepest + (event && !done.has(event) ? 1 : 0);
  }
  const left = graph.suggested.filter((event) => !done.has(event));
  return {
    taken, done, depth, left,
    frontier: left.filter((event) => depth[event.index] === 1),
    open: graph.spans.filter(({ start, end }) => done.has(start) && !done.has(end)),
  };
}

function go(taken) {
  const key = document.activeElement?.dataset.key;
  choose({ taken });
  // What was pressed may be gone, and the keys need the focus to stay in this section.
  if (!key || !document.activeElement.closest("#replay")) {
    document.querySelector("#replay .moves button").focus({ preventScroll: true });
  }
}

const take = (event) => go([...state.taken, event]);

// Each has the order that it leads to, or nothing if it would not move.
function moves({ taken, left, frontier }) {
  const failing = graph.suggested.slice(0, graph.failure);
  return [
    { label: "Step", key: "ArrowRight", to: left.length > 0 && [...taken, frontier[0]] },
    { label: "Back", key: "ArrowLeft", to: taken.length > 0 && taken.slice(0, -1) },
    { label: "Reset", key: "Home", to: taken.length > 0 && [] },
    { label: "Finish", key: "End", to: left.length > 0 && [...taken, ...left] },
    failing.length > 0 && { label: "Show the failure", key: "f", to: failing },
  ].filter(isShown);
}

addEventListener("keydown", (press) => {
  const { key, target, altKey, ctrlKey, metaKey } = press;
  const isOurs = target.closest("#replay") || !page.data.clocks;
  const switchesView = target.matches("input") && key.startsWith("Arrow");
  if (!graph || !isOurs || switchesView || altKey || ctrlKey || metaKey) return;
  const walk = walkOf(state.taken), chosen = /^[1-9]$/.test(key) && walk.frontier[key - 1];
  const to = chosen ? [...walk.taken, chosen] : moves(walk).find((move) => move.key === key)?.to;
  if (!to) return;
  press.preventDefault();
  go(to);
});

// Words and controls

const eventWords = (event) => `${event.name} ${VERBS[event.kind]}`;
const placedWords = (event) => `${eventWords(event)} in ${event.process}`;
const timeWords = ({ time_ns: ns }) => (isShown(ns) ? duration(ns, 10 * US) : NOTHING);
const toneOf = (event) => (event.span.isMarked ? "problem" : graph.colour(event.service));

function lead(isAlone) {
  const followed = graph.failure ? "the order that breaks the check" : "the suggested order";
  return `Choose any event that may come next, or let Step follow ${followed}.`
    + ` Keys${isAlone ? "" : ", from within this section"}: → step, ← back, Home reset, End finish,`
    + ` 1 to 9 choose${graph.failure ? ", f failure" : ""}.`;
}

function controls(walk) {
  // Not `disabled`, which would drop the focus at either end of the order.
  const button = ({ label, key, to }) => html("button", {
    "data-key": `move-${key}`, "aria-keyshortcuts": key, "aria-disabled": `${!to}`, onclick: () => to && go(to),
  }, label);
  return html("div", { class: "moves" }, moves(walk).map(button));
}

function viewSwitch() {
  const option = (label, isPerProcess) => ({
    label, checked: isPerProcess === Boolean(state.isPerProcess), pick: () => choose({ isPerProcess }),
  });
  return choices("scope", "View", [option("Whole system", false), option("Per process", true)]);
}

function progress(walk) {
  const last = walk.taken.at(-1);
  return [
    html("p", { id: "progress" },
      html("b", {}, `${number(walk.taken.length)} of ${counted(graph.events.length, "event")}.`),
      last && ` Last: ${placedWords(last)}.`),
    graph.marked.length > 0 && html("p", { id: "marked" }, markedWords(walk)),
  ];
}

function markedWords({ done, open }) {
  const stage = ({ start, end }) => (done.has(end) ? "has ended" : done.has(start) ? "is open" : "has not started");
  const named = ({ start }) => `${start.name} in ${start.process}`;
  return graph.marked.every((span) => open.includes(span))
    ? html("span", { class: "problem" }, `Open at once: ${graph.marked.map(named).join(" and ")}.`)
    : `Marked: ${graph.marked.map((span) => `${named(span)} ${stage(span)}`).join("; ")}.`;
}

function offers(events, { frontier }, words) {
  const button = (event) => {
    const place = frontier.indexOf(event);
    return html(
      "button", { class: toneOf(event), "data-key": `next-${place}`, onclick: () => take(event) },
      html("b", {}, place + 1), " ", words(event),
    );
  };
  const more = events.length - MOST_OFFERED;
  return html("div", { class: "offers" },
    events.slice(0, MOST_OFFERED).map(button),
    more > 0 && html("span", { class: "note" }, `and ${number(more)} more in the lanes`));
}

// The whole system

function wholeSystem(walk, width) {
  return [
    lanesFigure(walk, width),
    note("Left to right is order, not time. Filled events have happened; numbered ones may come next."),
    html("h3", {}, walk.left.length ? "May come next" : "This order is complete"),
    offers(walk.frontier, walk, placedWords),
    walk.taken.length > 0 && orderTable(walk),
  ];
}

function orderTable({ taken }) {
  const columns = [
    { title: "Step", cell: (event) => number(taken.indexOf(event) + 1) },
    { title: "Process", class: "name", cell: (event) => event.process },
    { title: "Event", class: "name", cell: (e) => html("span", { class: e.span.isMarked && "problem" }, eventWords(e)) },
    { title: "By its own clock", class: "figure", cell: timeWords },
  ];
  return [html("h3", {}, "So far, latest first"), table("steps", columns, [...taken].reverse(), MOST_RECENT)];
}

// Taken events have a column each. The rest come as early as they can, so the frontier lines up.
function columnsOf({ taken, depth, left }) {
  const columns = new Map(taken.map((event, place) => [event, place])), used = new Set();
  for (const event of left) {
    let column = taken.length + depth[event.index] - 1;
    while (used.has(`${column} ${event.span.y}`)) column += 1;
    used.add(`${column} ${event.span.y}`);
    columns.set(event, column);
  }
  return columns;
}

function lanesFigure(walk, width) {
  const gutter = clamp(width / 6, 84, 170), count = graph.events.length, columns = columnsOf(walk);
  const pitch = clamp((width - gutter - 2 * MARGIN) / count, LEAST_COLUMN, MOST_COLUMN);
  const x = (event) => MARGIN + columns.get(event) * pitch;
  const reach = Math.max(Math.floor(width - gutter), Math.floor(2 * MARGIN + count * pitch));
  const bottom = graph.lanes.at(-1).top + graph.lanes.at(-1).height;
  const label = `${counted(count, "event")} in ${counted(graph.lanes.length, "lane")}, one for each process`;
  const lanes = picture(
    reach, bottom, label,
    bands(reach),
    nowLine(MARGIN + (walk.taken.length - 0.5) * pitch, bottom),
    graph.arrows.map((arrow) => messageArrow(arrow, x, walk)),
    graph.lanes.flatMap((lane) => lane.tracks).map((track) => trackBars(track, x, reach, walk)),
    graph.events.map((event) => eventDot(event, x, walk)),
  );
  const names = picture(gutter, bottom, "Processes", bands(gutter), graph.lanes.map((lane) => laneName(lane, gutter)));
  return html("div", { class: "lanes" }, names, scroller("replay-lanes", "Lanes", lanes));
}

function bands(width) {
  const band = ({ top, height }) => svg("rect", { class: "lane", y: top, width, height });
  return graph.lanes.filter((_, index) => index % 2 === 0).map(band);
}

function laneName({ process, top }, gutter) {
  const [first, ...rest] = process.split(" ");
  const lines = textWidth(process) > gutter - 16 && rest.length ? [first, rest.join(" ")] : [process];
  const line = (text, index) =>
    svg("text", { x: 8, y: top + (lines.length > 1 ? 19 : 26) + 15 * index }, fitted(text, gutter - 16), tooltip(process));
  return lines.map(line);
}

function nowLine(position, bottom) {
  const at = Math.max(position, 4);
  return [
    svg("line", { class: "now", x1: at, x2: at, y1: 4, y2: bottom }),
    svg("text", { class: "tick", x: at + 5, y: 15 }, "now"),
  ];
}

function scrollToNow() {
  const box = document.querySelector("#replay .lanes .scroller");
  if (!box) return;
  const at = box.querySelector(".now").x1.baseVal.value, { scrollLeft, clientWidth } = box;
  if (at < scrollLeft + clientWidth * 0.1 || at > scrollLeft + clientWidth * 0.8) {
    box.scrollLeft = at - clientWidth * 0.6;
  }
}

function trackBars({ spans }, x, reach, { done, taken }) {
  return spans.map(({ start, end, y, isMarked }, index) => {
    const next = spans[index + 1] ? x(spans[index + 1].start) : reach;
    const line = (kind, to) => svg("line", { class: kind, x1: x(start), x2: x(to), y1: y, y2: y });
    return svg(
      "g", { class: `stretch ${toneOf(start)}${isMarked ? " marked" : ""}` },
      tooltip(`${start.name}\nid=${start.span_id}\ntrace ${start.trace_id}`),
      line("whole", end),
      done.has(start) && line("past", done.has(end) ? end : taken.at(-1)),
      svg("text", { x: x(start) - 6, y: y - 14 }, fitted(start.name, next - x(start) - 4)),
    );
  });
}

function messageArrow([from, to, reason], x, { done }) {
  const cause = graph.events[from], effect = graph.events[to];
  const [x1, y1, x2, y2] = [x(cause), cause.span.y, x(effect), effect.span.y];
  const length = Math.hypot(x2 - x1, y2 - y1) - 9; // stop at the dot's rim
  const angle = (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI;
  return svg(
    "g", { class: `message${done.has(effect) ? "" : " pending"}`, transform: `translate(${x1} ${y1}) rotate(${angle})` },
    tooltip(`${placedWords(cause)}\nbefore ${placedWords(effect)} (${reason})`),
    svg("line", { x2: length }),
    svg("path", { d: `M${length} 0l-7 3v-6z` }),
  );
}

function eventDot(event, x, { done, frontier }) {
  const place = frontier.indexOf(event), isNext = place >= 0;
  const stage = isNext ? "next" : done.has(event) ? "done" : "later", radius = isNext ? 10 : 5;
  const box = { x: -radius, y: -radius, width: 2 * radius, height: 2 * radius, rx: radius };
  return svg(
    "g", {
      class: `event ${stage} ${toneOf(event)}`,
      transform: `translate(${x(event)} ${event.span.y})`,
      onclick: isNext && (() => take(event)),
    },
    tooltip(`${placedWords(event)}\nby its own clock: ${timeWords(event)}`),
    svg("rect", box),
    isNext && svg("text", { class: "middle", y: 4 }, place + 1),
  );
}

// Each process

function processCards(walk) {
  return html("div", { class: "processes" }, graph.lanes.map((lane) => processCard(lane.process, walk)));
}

function processCard(process, walk) {
  const own = (events) => events.filter((event) => event.process === process);
  const [taken, next, left] = [walk.taken, walk.frontier, walk.left].map(own);
  const open = own(walk.open.map((span) => span.start)).map((event) => event.name);
  const item = (event) =>
    html("li", { value: walk.taken.indexOf(event) + 1 }, html("span", { class: event.span.isMarked && "problem" }, eventWords(event)));
  return html(
    "article", {},
    html("h3", {}, process),
    note(`${number(taken.length)} of ${counted(taken.length + left.length, "event")}.`,
      open.length > 0 && ` Open: ${open.join(", ")}.`),
    html("ol", {}, taken.slice(-MOST_RECENT).map(item)),
    next.length ? offers(next, walk, eventWords) : note(left.length ? waitWords(left[0], walk) : "Finished."),
  );
}

// Of what must precede the event, the one that comes last in the suggested order.
function waitWords(event, { left }) {
  const earlier = reachable(event.index, graph.before);
  return `Waits until ${placedWords(left.findLast((other) => earlier.has(other.index)))}.`;
}
