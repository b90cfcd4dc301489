// What must precede what, and where a walk through it stands.

function graphOf({ events: listed, after, arrows, suggested, marked, failing }) {
  const events = listed.map((event, index) => ({ ...event, index }));
  const before = after.map(() => []);
  after.forEach((later, node) => later.forEach((other) => before[other].push(node)));
  const spans = spansOf(events, marked), order = suggested.map((index) => events[index]);
  return {
    events, after, before, spans, suggested: order,
    arrows: distinctArrows(arrows, events),
    lanes: lanesOf(order, after),
    sorted: sortedNodes(after, before),
    marked: marked.map((index) => events[index].span),
    failure: failing ?? 0, // how many steps of the suggested order lead to it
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
