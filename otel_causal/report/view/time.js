// The course of events, on one axis: incidents, offsets, and the share of edges with a violation.

const MOST_COLOURED = 8, MOST_INCIDENT_ROWS = 12, CHART_LEFT = 68, INCIDENT_ROW = 36, NARROWEST_BAR = 4;
const RECENT = [["15 min", 900_000], ["1 h", 3_600_000], ["6 h", 21_600_000]];

function timeSection(data, width) {
  const isWanted = wanted(data), incidents = data.incidents.filter((one) => isWanted(one.clock));
  const whole = extent([...data.bars.flatMap(([from, to]) => [from, to]), ...data.incidents.flatMap(({ from, to }) => [from, to + 1000])]);
  const domain = chosenPeriod(whole), x = clockScale(domain, [CHART_LEFT, width - 8], width / 110);
  const overlaps = (from, to) => from <= domain[1] && to >= domain[0];
  const shown = incidents.filter(({ from, to }) => overlaps(from, to));
  const tracks = data.tracks
    .map(([name, pieces]) => [name, pieces.filter(([from, , to]) => overlaps(from, to))])
    .filter(([name, pieces]) => isWanted(name) && pieces.length);
  const wrong = new Set([...data.clocks.filter(isWrong).map((clock) => clock.id), ...shown.map((one) => one.clock)]);
  const named = tracks.map(([name]) => name).filter((name) => wrong.has(name) || state.find).slice(0, MOST_COLOURED);
  const own = palette(named), colour = (name) => (named.includes(name) ? own(name) : "unknown");
  const bars = data.bars.filter(([from, to]) => from < domain[1] && to > domain[0]);
  return section(
    "time", "Over time", `From ${moment(domain[0])}, by the good clocks.`,
    periodSwitch(whole),
    shown.length > 0 && incidentsChart(shown, colour, x, width),
    tracks.length > 0 && offsetChart(tracks, named, colour, x, width),
    html("h3", {}, "Share of edges between clocks with a violation"),
    rateChart(widened(bars, x), x, width),
    incidents.length > 0 && incidentsTable(incidents),
  );
}

// `period` is a length, counted back from the end, or two times with a dash between them.
function chosenPeriod(whole) {
  const [first, second] = (/^(\d{1,14})(?:-(\d{1,14}))?$/.exec(state.period) ?? []).slice(1).map(Number);
  if (first < second) return [first, second];
  return first >= 1000 && !second ? [Math.max(whole[1] - first, whole[0]), whole[1]] : whole;
}

function periodSwitch([from, to]) {
  const option = (label, period) => ({ label, checked: state.period === period, pick: () => choose({ period, at: "time" }) });
  const recent = RECENT.filter(([, ms]) => ms < to - from).map(([label, ms]) => option(`Last ${label}`, `${ms}`));
  return (recent.length > 0 || state.period) && choices("period", "Period", [option("All", undefined), ...recent]);
}

const amountWords = (ns) => `${duration(Math.abs(ns))} ${ns > 0 ? "ahead" : "behind"}`;

function zoomTo({ from, to }) {
  const margin = Math.max(Math.round((to - from) / 4), 30_000);
  choose({ period: `${from - margin}-${to + margin}`, at: "time" });
}

// An inner picture, which clips what runs past the period.
function clipped(width, height, ...children) {
  const room = width - 8 - CHART_LEFT;
  return svg("svg", { x: CHART_LEFT, width: room, height, viewBox: `${CHART_LEFT} 0 ${room} ${height}` }, children);
}

function incidentsChart(incidents, colour, x, width) {
  const rows = [...groups(incidents.toSorted((a, b) => Math.abs(b.peak_ns) - Math.abs(a.peak_ns)), (one) => one.clock)], shown = rows.slice(0, MOST_INCIDENT_ROWS);
  const height = shown.length * INCIDENT_ROW, names = shortened(shown.map(([name]) => name), width - CHART_LEFT - 160);
  const row = ([name, own], index) => {
    const y = index * INCIDENT_ROW, label = `${names.get(name)}, ${amountWords(own[0].peak_ns)}`;
    const bar = (one) => svg(
      "rect", { class: "incident", x: x(one.from), y: y + 19, width: Math.max(x(one.to) - x(one.from), 3), height: 12, rx: 2, onclick: () => zoomTo(one) },
      tooltip(`${name}: up to ${amountWords(one.peak_ns)}\nfrom ${moment(one.from)}${one.lasts ? " on" : ` to ${moment(one.to)}`}`),
    );
    const left = clamp(x(own[0].from), CHART_LEFT, Math.max(width - 8 - textWidth(label), CHART_LEFT));
    return [svg("text", { x: left, y: y + 14 }, label), svg("g", { class: colour(name) }, own.map(bar))];
  };
  return [
    html("h3", {}, "Incidents"),
    picture(width, height, "When each clock was wrong", xAxis(x, [0, height]), clipped(width, height, shown.map(row))),
    leftOut(rows.length - shown.length, "clock"),
  ];
}

function untilWords({ state, to }) {
  if (state === "fixed") return moment(to);
  return state === "open" ? badge("not fixed", "problem") : [badge("out of sight", "unknown"), ` since ${moment(to)}`];
}

function incidentsTable(incidents) {
  const zoom = (one) => html("button", { "data-key": `zoom-${one.clock}-${one.from}`, onclick: () => zoomTo(one) }, "Zoom");
  const columns = [
    { title: "Clock", class: "name", sort: (one) => one.clock, cell: (one) => one.clock },
    { title: "At its worst", class: "unbroken", sort: (one) => one.peak_ns, cell: (one) => amountWords(one.peak_ns) },
    { title: "From", class: "unbroken", sort: (one) => one.from, cell: (one) => moment(one.from) },
    { title: "Until", class: "unbroken", sort: (one) => one.to, cell: (one) => untilWords(one) },
    { title: "Chart", class: "figure", cell: zoom },
  ];
  return table("incidents", columns, incidents.toReversed(), 3);
}

function offsetChart(tracks, named, colour, x, width) {
  const [loud, quiet] = [true, false].map((is) => tracks.filter(([name]) => named.includes(name) === is));
  const y = trackScale(tracks, loud, [142, 8]), key = named.map((name) => [name, colour(name)]);
  if (quiet.length) key.push([counted(quiet.length, named.length ? "other clock" : "clock"), "unknown"]);
  const lines = [
    quiet.map((track) => trackLine(track, x, y, "quiet unknown")),
    loud.map((track) => trackLine(track, x, y, colour(track[0]))),
  ];
  const title = html("h3", {}, y.isLog ? "Offset, on a logarithmic scale" : "Offset");
  return [
    html("div", { class: "spread" }, title, legend(key)),
    picture(width, 150, "Each clock's offset over time",
      xAxis(x, [8, 142]), yAxis(y, [CHART_LEFT, width - 8]), clipped(width, 150, lines)),
  ];
}

// Linear, which keeps a drift straight, unless one clock's error would flatten another's.
function trackScale(tracks, loud, range) {
  const offsets = ([, pieces]) => pieces.flatMap(([, first, , last]) => [first, last]);
  const [least, most] = extent(loud.map((track) => extent(offsets(track).map(Math.abs))[1]));
  const all = tracks.flatMap(offsets), isWide = loud.length > 1 && most > 30 * Math.max(least, MS);
  return isWide ? logScale(offsetDomain(all, 0), range, 6) : durationScale(offsetDomain(all, 0.1), range, 6);
}

function trackLine([name, pieces], x, y, kind) {
  const point = (at, ns) => `${x(at).toFixed(1)} ${y(ns).toFixed(1)}`;
  // Pieces that meet in time are joined, so that a step looks like one.
  const meets = (index, from) => index > 0 && (from - pieces[index - 1][2] < 10_000 || x(from) - x(pieces[index - 1][2]) < 3);
  const piece = ([from, first, to, last], index) => `${meets(index, from) ? "L" : "M"}${point(from, first)}L${point(to, last)}`;
  return svg("path", { class: `track ${kind}`, d: pieces.map(piece).join("") }, tooltip(name));
}

// Neighbours are added up until each bar can be seen, and has enough edges for its share to mean something.
function widened(bars, x) {
  const edges = bars.reduce((sum, bar) => sum + bar[2], 0), busy = bars.reduce((sum, [from, to]) => sum + to - from, 0);
  const least = Math.max(NARROWEST_BAR / (x(1000) - x(0)) * 1000, Math.min((20 * busy) / edges, busy / 10));
  const size = 2 ** Math.ceil(Math.log2(least));
  return [...groups(bars, ([from]) => Math.floor(from / size))].map(([key, own]) => [
    Math.min(key * size, own[0][0]), Math.max((key + 1) * size, own.at(-1)[1]),
    ...[2, 3].map((column) => own.reduce((sum, bar) => sum + bar[column], 0)),
  ]);
}

function rateChart(bars, x, width) {
  const shareOf = ([, , edges, violations]) => Math.min(violations / (edges || 1), 1);
  const [, most] = extent([0, ...bars.map(shareOf)]), y = shareScale(most, [78, 8], 3);
  const bar = (row) => {
    // A bar with no violation keeps a sliver, to tell it from a time with no traffic.
    const [from, to, edges, violations] = row, height = Math.max(y(0) - y(shareOf(row)), 2), room = x(to) - x(from);
    const box = { x: x(from), y: y(0) - height, width: Math.max(room - 1, room * 0.8), height };
    const told = `${timeOfDay(from)}: ${number(violations)} of ${counted(edges, "edge")}`;
    return svg("rect", { class: `rate ${violations ? "problem" : "ok"}`, ...box }, tooltip(told));
  };
  return picture(
    width, 100, `Up to ${percent(most)} of edges have a violation`,
    xAxis(x, [8, 82], 96, width), yAxis(y, [CHART_LEFT, width - 8]), clipped(width, 100, bars.map(bar)),
  );
}
