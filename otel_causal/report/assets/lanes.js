// One trace as a lane per clock, with arrows from causes to effects.

const ROW = 22, BAR = 17, LANE_PAD = 11, AXIS_HEIGHT = 24;
const BREAK_WIDTH = 56, MOST_BREAKS = 4, MOST_ARROW_LABELS = 4;

// The spans and arrows at their reported or their repaired times.
function timed(trace, isRepaired) {
  const spans = trace.spans.map((span) => {
    const shift = isRepaired ? span.shift_ns : 0;
    return { ...span, shift, start: span.start_ns + shift, end: span.end_ns + shift };
  });
  const arrows = trace.arrows.map((arrow) => {
    const cause = spans[arrow.from], effect = spans[arrow.to];
    const from = arrow.from_ns + cause.shift, to = arrow.to_ns + effect.shift;
    return { cause, effect, from, to, isBackward: to - from + arrow.allowance_ns < 0 };
  });
  return { spans, arrows };
}

function intervalsOf({ spans, arrows }) {
  const instants = arrows.flatMap(({ from, to }) => [[from, from], [to, to]]);
  return [...spans.map(({ start, end }) => extent([start, end])), ...instants];
}

// Cut out long silences: a clock a minute off would leave every span a hairline.
function busyStretches(intervals) {
  const sorted = [...intervals].sort((a, b) => a[0] - b[0]), gaps = [];
  let reach = sorted[0][0];
  for (const [start, end] of sorted) {
    if (start > reach) gaps.push([reach, start]);
    reach = Math.max(reach, end);
  }
  const length = ([start, end]) => end - start;
  const busy = reach - sorted[0][0] - gaps.reduce((sum, gap) => sum + length(gap), 0);
  const long = gaps.filter((gap) => length(gap) > 5 * busy).sort((a, b) => length(b) - length(a));
  const cuts = long.slice(0, MOST_BREAKS).flat().sort((a, b) => a - b);
  const ends = [sorted[0][0], ...cuts, reach];
  return ends.flatMap((start, index) => (index % 2 ? [] : [[start, ends[index + 1]]]));
}

function brokenScale(stretches, [left, right]) {
  const room = right - left - BREAK_WIDTH * (stretches.length - 1);
  const total = stretches.reduce((sum, [start, end]) => sum + end - start, 0) || 1;
  const parts = stretches.map(([start, end]) => {
    const width = (room * (end - start)) / total, from = left;
    left += width + BREAK_WIDTH;
    // After a break, ticks count from there: an hour and some milliseconds would fit no label.
    const zero = start === stretches[0][0] ? 0 : start;
    const own = durationScale([start - zero, end - zero], [from, from + width], width / 110 || 1);
    const ticks = own.ticks.map(([ns, label]) => [ns + zero, zero ? `+${label}` : label]);
    return { start, end, x: Object.assign((ns) => own(ns - zero), { ticks }) };
  });
  const x = (ns) => (parts.find((part) => ns <= part.end) ?? parts.at(-1)).x(ns);
  const breaks = parts.slice(1).map((part, index) => [parts[index].end, part.start]);
  return Object.assign(x, { ticks: parts.flatMap((part) => part.x.ticks), breaks });
}

// Where it can, one axis serves both kinds of time, so that the switch shows what moved.
function traceScale(trace, shown, range) {
  const both = busyStretches([false, true].flatMap((repaired) => intervalsOf(timed(trace, repaired))));
  return brokenScale(both.length === 1 ? both : busyStretches(intervalsOf(shown)), range);
}

// Give each span the first row of its clock's lane that is free, and so its `y`.
function stack(spans) {
  const lanes = new Map();
  for (const span of spans) {
    if (!lanes.has(span.clock)) lanes.set(span.clock, { clock: span.clock, shift: span.shift, rows: [] });
    const { rows } = lanes.get(span.clock);
    const isClear = (other) => other.end <= span.start || span.end <= other.start;
    const row = rows.find((others) => others.every(isClear));
    if (row) row.push(span);
    else rows.push([span]);
  }
  let top = AXIS_HEIGHT;
  for (const lane of lanes.values()) {
    lane.top = top;
    lane.height = (lane.rows.length - 1) * ROW + BAR + 2 * LANE_PAD;
    lane.rows.forEach((row, index) => row.forEach((span) => (span.y = top + LANE_PAD + index * ROW)));
    top += lane.height;
  }
  return [[...lanes.values()], top];
}

function laneBand(lane, index, gutter, width, remark, name) {
  const told = lane.shift ? `${gutter > 130 ? "moved " : ""}${signed(lane.shift)}` : remark;
  const line = (kind, text, y, shown = fitted(text, gutter - 16)) =>
    svg("text", { class: kind, x: 8, y: lane.top + y }, shown, tooltip(text));
  return [
    index % 2 === 0 && svg("rect", { class: "lane", y: lane.top, width, height: lane.height, rx: 4 }),
    line("clock", lane.clock, told ? 17 : 24, name),
    told && line(lane.shift ? "remark ok" : "remark problem", told, 32),
  ];
}

// The name goes in the bar, or after it if there is more room there.
function spanBar(span, row, x, width, colour) {
  const [left, right] = extent([x(span.start), x(span.end)]);
  const next = Math.min(width, ...row.map((other) => x(other.start)).filter((at) => at > left));
  const inside = right - left - 10, after = next - right - 10;
  const isInside = inside >= Math.min(after, textWidth(span.name));
  const name = fitted(span.name, isInside ? inside : after);
  return svg(
    "g", { class: `span ${colour(span.service)}` },
    tooltip(`${span.name}\n${span.service} on ${span.clock}\n${duration(span.end - span.start)}`),
    svg("rect", { x: left, y: span.y, width: Math.max(right - left, 2), height: BAR, rx: 3 }),
    svg("text", { x: (isInside ? left : right) + 5, y: span.y + 13 }, name),
  );
}

function arrowEnds({ cause, effect, from, to }, x) {
  const [leaves, lands] = effect.y > cause.y ? [BAR, 0] : [0, effect.y < cause.y ? BAR : 0];
  return { x1: x(from), y1: cause.y + leaves, x2: x(to), y2: effect.y + lands };
}

function arrowWords({ cause, effect, from, to }) {
  const order = to < from ? "before" : "after";
  return `${effect.name} on ${effect.clock}: ${duration(Math.abs(to - from))} ${order}`
    + ` its cause, ${cause.name} on ${cause.clock}`;
}

function arrowLine(arrow, x) {
  const ends = arrowEnds(arrow, x), size = arrow.isBackward ? 9 : 6;
  const angle = (Math.atan2(ends.y2 - ends.y1, ends.x2 - ends.x1) * 180) / Math.PI;
  return svg(
    "g", { class: arrow.isBackward ? "arrow backward" : "arrow" },
    tooltip(arrowWords(arrow)),
    svg("line", ends),
    svg("path", {
      d: `M0 0L${-size} ${size / 2.4}V${-size / 2.4}z`,
      transform: `translate(${ends.x2} ${ends.y2}) rotate(${angle})`,
    }),
  );
}

// Boxes for a label, best first: on the arrow if that leaves its head in view, else beside it.
function labelPlaces({ x1, y1, x2, y2 }, size) {
  const at = (share, nudge) => ({ left: x1 + (x2 - x1) * share + nudge, y: y1 + (y2 - y1) * share - 9, size });
  const shares = [0.5, 0.35, 0.65, 0.2, 0.8];
  const along = shares.filter((share) => (x1 - x2) * (1 - share) > size / 2 + 20);
  const beside = [...shares, 0, 1].flatMap((share) => [at(share, 16), at(share, -size - 16)]);
  return [...along.map((share) => at(share, -size / 2)), ...beside];
}

// Label the worst backward arrows, where there is a place that covers no span and no other label.
function arrowLabels({ spans, arrows }, x, [from, to]) {
  const bars = spans.map((span) => {
    const bar = x(span.end) - x(span.start), name = textWidth(span.name) + 10;
    return { left: x(span.start), y: span.y, size: bar < name ? bar + name : bar };
  });
  const overlap = (a, b) => Math.abs(a.y - b.y) < BAR && a.left < b.left + b.size && b.left < a.left + a.size;
  const placed = [];
  const isFree = (box) =>
    from <= box.left && box.left + box.size < to && ![...bars, ...placed].some((b) => overlap(box, b));
  for (const arrow of backwardArrows(arrows).slice(0, MOST_ARROW_LABELS)) {
    const text = `${duration(arrow.from - arrow.to)} early`;
    const box = labelPlaces(arrowEnds(arrow, x), textWidth(text) + 14).find(isFree);
    if (box) placed.push({ ...box, text });
  }
  return placed.map(({ text, left, y, size }) => svg(
    "g", { class: "flag" },
    svg("rect", { x: left, y, width: size, height: 18, rx: 9 }),
    svg("text", { class: "middle", x: left + size / 2, y: y + 13 }, text),
  ));
}

function backwardArrows(arrows) {
  return arrows.filter((arrow) => arrow.isBackward).sort((a, b) => a.to - a.from - (b.to - b.from));
}

function breakMark([start, end], x, bottom) {
  const middle = (x(start) + x(end)) / 2;
  return [
    svg("rect", { class: "break", x: middle - 7, y: AXIS_HEIGHT, width: 14, height: bottom - AXIS_HEIGHT }),
    svg("text", { class: "tick middle", x: middle, y: bottom + 15 }, `${duration(end - start)} skipped`),
  ];
}

// `colour` maps a service to its class, and `remark` a clock to a warning under its name.
function drawLanes(trace, { width, isRepaired, colour, remark = () => null }) {
  const shown = timed(trace, isRepaired), gutter = clamp(width / 6, 84, 170);
  const x = traceScale(trace, shown, [gutter + 8, width - 16]);
  const [lanes, bottom] = stack(shown.spans);
  const names = shortened(lanes.map((lane) => lane.clock), gutter - 16);
  const label = `${counted(shown.spans.length, "span")} on ${counted(lanes.length, "clock")},`
    + ` with ${counted(backwardArrows(shown.arrows).length, "backward arrow")}`;
  return picture(
    width, bottom + (x.breaks.length ? 22 : 2), label,
    lanes.map((lane, index) => laneBand(lane, index, gutter, width, remark(lane.clock), names.get(lane.clock))),
    xAxis(x, [AXIS_HEIGHT, bottom], 15, width),
    x.breaks.map((gap) => breakMark(gap, x, bottom)),
    lanes.flatMap((lane) => lane.rows).map((row) => row.map((s) => spanBar(s, row, x, width, colour))),
    shown.arrows.map((arrow) => arrowLine(arrow, x)),
    arrowLabels(shown, x, [gutter, width]),
  );
}
