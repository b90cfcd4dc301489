// Each process by itself, as a card.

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
