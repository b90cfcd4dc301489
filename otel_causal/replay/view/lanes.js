// The whole system, as a lane for each process.

const TRACK = 38, LEAST_COLUMN = 30, MOST_COLUMN = 96, MARGIN = 22, TOP = 22;

function wholeSystem(walk, width) {
  return [
    lanesFigure(walk, width),
    note("Left to right is order, not to scale. Filled events have happened; numbered ones may come next. Times allow for wrong clocks."),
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
    { title: "Time", class: "figure", cell: (event) => timeWords(event.corrected_ns) },
    { title: "By its own clock", class: "figure", cell: (event) => timeWords(event.time_ns) },
  ];
  return [html("h3", {}, "So far, latest first"), table("events", columns, [...taken].reverse(), MOST_RECENT)];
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
  const names = picture(gutter, bottom, "Processes", bands(gutter), laneNames(gutter));
  return html("div", { class: "lanes" }, names, scroller("replay-lanes", "Lanes", lanes));
}

function bands(width) {
  const band = ({ top, height }) => svg("rect", { class: "lane", y: top, width, height });
  return graph.lanes.filter((_, index) => index % 2 === 0).map(band);
}

// "SERVICE on CLOCK" takes two lines if it must.
function laneNames(gutter) {
  const linesOf = ({ process }) => {
    const [first, ...rest] = process.split(" ");
    return textWidth(process) > gutter - 16 && rest.length ? [first, rest.join(" ")] : [process];
  };
  const labels = shortened(graph.lanes.flatMap(linesOf), gutter - 16);
  return graph.lanes.map((lane) => linesOf(lane).map((text, index, { length }) =>
    svg("text", { x: 8, y: lane.top + (length > 1 ? 19 : 26) + 15 * index }, labels.get(text), tooltip(lane.process))));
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
    const room = next - x(start) - 4;
    const line = (kind, to) => svg("line", { class: kind, x1: x(start), x2: x(to), y1: y, y2: y });
    return svg(
      "g", { class: `stretch ${toneOf(start)}${isMarked ? " marked" : ""}` },
      tooltip(`${start.name}\nid=${start.span_id}\ntrace ${start.trace_id}`),
      line("whole", end),
      done.has(start) && line("past", done.has(end) ? end : taken.at(-1)),
      svg("text", { x: x(start) - 6, y: y - 14 }, fitted(start.name, room), lengthWords(start, end, room)),
    );
  });
}

function lengthWords(start, end, room) {
  const length = isShown(start.time_ns) && isShown(end.time_ns) && ` ${duration(end.time_ns - start.time_ns)}`;
  return length && textWidth(start.name + length) <= room && svg("tspan", { class: "tick" }, length);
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
    tooltip(`${placedWords(event)}\nat ${timeWords(event.corrected_ns)}`),
    svg("rect", box),
    isNext && svg("text", { class: "middle", y: 4 }, place + 1),
  );
}
