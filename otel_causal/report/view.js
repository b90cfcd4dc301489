// The report on clocks: their offsets, the course of events, the hops and the worst traces.

const TONES = { ok: "ok", ahead: "problem", behind: "problem", suspect: "warning", unknown: "unknown" };
const MOST_COLOURED = 8, CHART_LEFT = 68, NARROWEST_FOR_PLOT = 600;

const isBlamed = (clock) => TONES[clock.verdict] === "problem";
const isWrong = (clock) => isBlamed(clock) || clock.verdict === "suspect";
const leftOut = (count, noun) => count > 0 && note(`Not shown: ${counted(count, `more ${noun}`)}.`);
const sentences = (texts) => html("ul", { class: "sentences" }, texts.map((text) => html("li", {}, text)));
const sentencesSection = (id, title, texts) => texts.length > 0 && section(id, title, null, sentences(texts));

addView((data, width) => [
  tiles([
    ["Violations", data.totals.violations],
    ["Edges", data.totals.edges],
    ["Edges between clocks", data.totals.cross_clock_edges],
    ["Spans", data.totals.spans],
    ["Traces", data.totals.traces],
  ]),
  data.clocks.length > 0 && clocksSection(data, width),
  sentencesSection("incidents", "Incidents", data.incidents),
  sentencesSection("habits", "Habits, which are no skew", data.habits),
  data.timeline.length > 0 && timeSection(data, width),
  data.hops.length > 0 && hopsSection(data),
  (data.traces.length > 0 || state.trace) && tracesSection(data, width),
]);

// Clocks

function clocksSection({ clocks, more_clocks, summary }, width) {
  const references = new Set(clocks.map((clock) => clock.reference).filter(isShown));
  const plot = width >= NARROWEST_FOR_PLOT && intervalColumn(clocks, clamp(width - 560, 180, 520));
  const columns = [
    { title: "Clock", class: "name", cell: (c) => html("span", { title: c.explanation }, c.id) },
    { title: "Verdict", cell: (c) => badge(c.verdict, TONES[c.verdict]) },
    { title: "Offset", class: "figure", cell: (c) => (isShown(c.offset_ns) ? signed(c.offset_ns) : NOTHING) },
    plot,
    { title: "Bounds", class: "figure bounds", cell: boundsWords },
    references.size > 1 && { title: "Against", class: "name", cell: (c) => c.reference ?? NOTHING },
    clocks.some((c) => c.drift_ppm) && { title: "Drift", class: "figure", cell: driftWords },
  ];
  return section(
    "clocks", "Clocks", clocksLead(clocks, references, plot),
    table("clocks", columns.filter(isShown), clocks, 6),
    leftOut(more_clocks, "clock"),
    explanations(clocks, summary),
  );
}

function clocksLead(clocks, references, plot) {
  const against = references.size === 1 ? [...references][0] : "a reference clock";
  return [
    references.size > 0 && `Bounds are what the traffic proves, against ${against}.`,
    plot && clocks.some((clock) => isShown(clock.offset_ns)) && "A dot is the estimate.",
    plot?.isLog && "The scale is logarithmic.",
  ].filter(Boolean).join(" ") || null;
}

function explanations(clocks, summary) {
  const told = new Set(clocks.filter((c) => c.verdict !== "ok").map((c) => c.explanation));
  told.delete(summary);
  const shown = [...told].slice(0, state.clocks ? Infinity : 8);
  return shown.length > 0 && sentences(shown);
}

function boundsWords({ id, reference, min_ns: low, max_ns: high }) {
  if (id === reference) return "reference";
  if (!isShown(low)) return isShown(high) ? `at most ${signed(high)}` : NOTHING;
  if (!isShown(high)) return `at least ${signed(low)}`;
  const grain = Math.abs(high - low) || Infinity;
  const whole = (ns) => signed(ns, grain).replace(" ", "\u00a0");
  return `${whole(low)} to ${whole(high)}`;
}

function driftWords({ drift_ppm: ppm }) {
  return ppm ? minus(`${ppm > 0 ? "+" : ""}${ppm.toFixed(Math.abs(ppm) < 10 ? 1 : 0)} ppm`) : NOTHING;
}

function offsetDomain(values, margin) {
  const [low, high] = extent([-MS / 2, MS / 2, ...values]);
  return [low - margin * (high - low), high + margin * (high - low)];
}

function intervalColumn(clocks, width) {
  const values = clocks.flatMap((c) => [c.offset_ns, c.min_ns, c.max_ns]).filter(isShown);
  if (!values.length) return null;
  const isWide = values.some((ns) => Math.abs(ns) > 50 * MS);
  const x = (isWide ? logScale : durationScale)(offsetDomain(values, 0), [18, width - 18], width / 64);
  const title = picture(width, 18, "Offset and bounds", xAxis(x, [0, 0], 14, width));
  return { title, class: "plot", isLog: isWide, cell: (clock) => interval(clock, x, width) };
}

// A bar that runs to the edge and ends in a point has no bound on that side.
function interval(clock, x, width) {
  const { min_ns: low, max_ns: high, offset_ns: offset } = clock;
  const left = isShown(low) ? x(low) : 8, right = isShown(high) ? x(high) : width - 8;
  const outline = `M${left} 11H${right}${isShown(high) ? "v10" : "l7 5l-7 5"}`
    + `H${left}${isShown(low) ? "" : "l-7 -5"}z`;
  return picture(
    width, 32, boundsWords(clock),
    xAxis(x, [0, 32]),
    svg("line", { class: "zero", x1: x(0), x2: x(0), y1: 0, y2: 32 }),
    svg(
      "g", { class: `interval ${TONES[clock.verdict]}` },
      tooltip(clock.explanation),
      (isShown(low) || isShown(high)) && svg("path", { d: outline }),
      isShown(offset) && svg("circle", { cx: x(offset), cy: 16, r: 4 }),
    ),
  );
}

// Over time

function timeSection({ clocks, timeline }, width) {
  const times = timeline.map(([at]) => at);
  const bucket = times.length > 1 ? extent(times.slice(1).map((at, i) => at - times[i]))[0] : 1000;
  const domain = [times[0] - bucket / 2, times.at(-1) + bucket / 2];
  const x = clockScale(domain, [CHART_LEFT, width - 8], width / 110);
  const tracked = clocks.filter((clock) => clock.track.length);
  return section(
    "time", "Over time", `From ${dayOf(domain[0])} ${timeOfDay(domain[0])} UTC.`,
    tracked.length > 0 && offsetChart(tracked, x, width),
    html("h3", {}, "Share of edges between clocks with a violation"),
    rateChart(timeline, bucket, x, width),
  );
}

function offsetChart(clocks, x, width) {
  const hasMoved = (clock) => clock.track.flat().some(([, ns]) => Math.abs(ns) > MS);
  const named = clocks.filter((clock) => isWrong(clock) || hasMoved(clock)).slice(0, MOST_COLOURED);
  const others = clocks.filter((clock) => !named.includes(clock));
  const colour = palette(named.map((clock) => clock.id)), y = trackScale(clocks, named, [142, 8]);
  const key = named.map((clock) => [clock.id, colour(clock.id)]);
  if (others.length) key.push([counted(others.length, named.length ? "other clock" : "clock"), "unknown"]);
  // The inner picture clips tracks that run past the timeline.
  const room = width - 8 - CHART_LEFT;
  const tracks = svg(
    "svg", { x: CHART_LEFT, width: room, height: 150, viewBox: `${CHART_LEFT} 0 ${room} 150` },
    others.map((clock) => trackLine(clock, x, y, "quiet unknown")),
    named.map((clock) => trackLine(clock, x, y, colour(clock.id))),
  );
  const title = html("h3", {}, y.isLog ? "Offset, on a logarithmic scale" : "Offset");
  return [
    html("div", { class: "spread" }, title, legend(key)),
    picture(width, 150, "Each clock's offset over time",
      xAxis(x, [8, 142]), yAxis(y, [CHART_LEFT, width - 8]), tracks),
  ];
}

// Linear, which keeps a drift straight, unless one clock's error would flatten another's.
function trackScale(clocks, named, range) {
  const offsets = (clock) => clock.track.flat().map(([, ns]) => ns);
  const [least, most] = extent(named.map((clock) => extent(offsets(clock).map(Math.abs))[1]));
  const all = clocks.flatMap(offsets), isWide = named.length > 1 && most > 30 * Math.max(least, MS);
  return isWide ? logScale(offsetDomain(all, 0), range, 6) : durationScale(offsetDomain(all, 0.1), range, 6);
}

function trackLine(clock, x, y, kind) {
  const point = ([at, ns]) => `${x(at).toFixed(1)} ${y(ns).toFixed(1)}`;
  // Pieces that meet in time are joined, so that a step looks like one.
  const meets = (index, [at]) => index > 0 && Math.abs(x(at) - x(clock.track[index - 1][1][0])) < 3;
  const piece = ([from, to], index) => `${meets(index, from) ? "L" : "M"}${point(from)}L${point(to)}`;
  const d = clock.track.map(piece).join("");
  return svg("path", { class: `track ${kind}`, d }, tooltip(clock.explanation));
}

function rateChart(timeline, bucket, x, width) {
  const shareOf = ([, edges, violations]) => Math.min(violations / (edges || 1), 1);
  const [least, most] = extent(timeline.map(shareOf));
  const y = shareScale(most, [78, 8], 3), room = x(bucket) - x(0);
  const bar = (row) => {
    // A bucket with no violation keeps a sliver, to tell it from one with no traffic.
    const [at, edges, violations] = row, height = Math.max(y(0) - y(shareOf(row)), 2);
    const box = { x: x(at - bucket / 2), y: y(0) - height, width: Math.max(room - 1, room * 0.8), height };
    const told = `${timeOfDay(at)}: ${number(violations)} of ${counted(edges, "edge")}`;
    return svg("rect", { class: `rate ${violations ? "problem" : "ok"}`, ...box }, tooltip(told));
  };
  return picture(
    width, 100, `Between ${percent(least)} and ${percent(most)} of edges have a violation`,
    xAxis(x, [8, 82], 96, width), yAxis(y, [CHART_LEFT, width - 8]), timeline.map(bar),
  );
}

// Hops

function hopsSection({ hops, more_hops }) {
  const columns = [
    { title: "From", class: "name", cell: (hop) => hop.cause_clock },
    { title: "To", class: "name", cell: (hop) => hop.clock },
    { title: "Margin", class: "figure", cell: marginCell },
    { title: "Violations", class: "figure", cell: (hop) => number(hop.violations) },
    { title: "Edges", class: "figure", cell: (hop) => number(hop.edges) },
    { title: "Share", class: "figure", cell: shareCell },
  ];
  const lead = "A hop's margin is its smallest gap from cause to effect: how much more skew it can take.";
  return section("hops", "Hops", lead, table("hops", columns, hops, 5), leftOut(more_hops, "hop"));
}

function marginCell({ margin_ns: margin }) {
  return isShown(margin) ? html("span", { class: margin < 0 && "problem" }, duration(margin)) : NOTHING;
}

function shareCell({ violations, edges }) {
  const share = Math.min(violations / (edges || 1), 1);
  const bar = svg(
    "svg", { class: "share", width: 80, height: 8, "aria-hidden": "true" },
    svg("rect", { class: "lane", width: 80, height: 8 }),
    svg("rect", { class: "rate problem", width: share && Math.max(80 * share, 1), height: 8 }),
  );
  return [percent(share), bar];
}

// Traces

function tracesSection(data, width) {
  // On a live page the trace being read stays, though newer ones replace it in the data.
  const isHeld = (trace) => trace.sentence === state.trace?.sentence;
  const traces = !state.trace || data.traces.some(isHeld) ? data.traces : [state.trace, ...data.traces];
  const trace = traces.find(isHeld) ?? traces[0];
  const isRepaired = Boolean(state.isRepaired && trace.repairable);
  const options = traces.map((other) => ({
    label: traceLabel(other), checked: other === trace, pick: () => choose({ trace: other }),
  }));
  return section(
    "traces", "Worst traces", null,
    traces.length > 1 && choices("trace", "Trace", options),
    html("p", { class: "witness" }, trace.sentence, " ", traceLink(trace)),
    trace.spans.length > 0 && traceFigure(trace, isRepaired, data.clocks, width),
    leftOut(trace.more_spans, "span"),
  );
}

function traceLink({ url }) {
  const attributes = { href: url, target: "_blank", rel: "noreferrer", "data-key": "trace-link" };
  return url && html("a", attributes, "Open this trace");
}

function traceLabel(trace) {
  const [worst] = backwardArrows(timed(trace, false).arrows);
  if (!worst) return `trace ${trace.trace_id.slice(0, 8)}`;
  return `${fitted(worst.cause.clock, 130)} → ${fitted(worst.effect.clock, 130)}`;
}

function traceFigure(trace, isRepaired, clocks, width) {
  const services = [...new Set(trace.spans.map((span) => span.service))], colour = palette(services);
  const blamed = new Map(clocks.filter(isWrong).map((clock) => [clock.id, clock.verdict]));
  const remark = (id) => blamed.get(id);
  const lanes = drawLanes(trace, { width, isRepaired, colour, remark });
  return [
    html("div", { class: "spread" },
      timeSwitch(trace, isRepaired), legend(services.map((name) => [name, colour(name)]))),
    lanes,
    spanList(timed(trace, isRepaired).spans),
  ];
}

function timeSwitch(trace, isRepaired) {
  const option = (label, value) => ({
    label,
    checked: value === isRepaired,
    disabled: value && !trace.repairable,
    pick: () => choose({ trace, isRepaired: value }),
  });
  const count = backwardArrows(timed(trace, isRepaired).arrows).length;
  const told = count ? counted(count, "backward arrow") : "No backward arrows";
  return html(
    "div", { class: "switch" },
    choices("times", "Times", [option("Reported times", false), option("Repaired times", true)]),
    html("span", { id: "backward", class: count ? "problem" : "ok" }, told),
    !trace.repairable && html("span", { class: "note" }, "Repair leaves this trace as it is."),
  );
}

// The picture's tooltips, for those with no mouse.
function spanList(spans) {
  const columns = [
    { title: "Span, in causal order", class: "name", cell: (span) => span.name },
    { title: "Service", class: "name", cell: (span) => span.service },
    { title: "Clock", class: "name", cell: (span) => span.clock },
    { title: "Start", class: "figure", cell: (span) => duration(span.start, 10 * US) },
    { title: "Duration", class: "figure", cell: (span) => duration(span.end - span.start) },
  ];
  const ontoggle = (event) => (state.listsSpans = event.target.open);
  return html(
    "details", { open: state.listsSpans, ontoggle },
    html("summary", { "data-key": "span-list" }, "Spans as a table"),
    table("spans", columns, spans, Infinity),
  );
}
