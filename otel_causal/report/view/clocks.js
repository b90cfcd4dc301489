// The table of clocks, and the search that narrows it and the rest of the report.

const NARROWEST_FOR_PLOT = 700;

// One for all redraws, which keeps its caret.
const searchBox = html("input", {
  type: "search", "data-key": "find", "aria-label": "Find a clock or a service", placeholder: "Find a clock or a service",
  oninput: ({ target, isComposing }) => isComposing || choose({ find: target.value || null }),
  oncompositionend: ({ target }) => choose({ find: target.value || null }),
});

// Returns a test of whether a clock's name is among those that the reader is looking for.
function wanted({ clocks }) {
  const sought = (state.find ?? "").trim().toLowerCase(), has = (text) => text.toLowerCase().includes(sought);
  const byService = new Set(clocks.filter((clock) => clock.services.some(has)).map((clock) => clock.id));
  return (name) => has(name) || byService.has(name);
}

function clocksSection(data, width) {
  const isWanted = wanted(data), clocks = data.clocks.filter((clock) => isWanted(clock.id));
  const references = new Set(clocks.map((clock) => clock.reference).filter(isShown));
  const plot = width >= NARROWEST_FOR_PLOT && intervalColumn(clocks, clamp(width - 680, 160, 440));
  const columns = [
    { title: "Clock", class: "name", sort: (c) => c.id, cell: (c) => html("span", { title: c.explanation }, c.id) },
    { title: "Services", class: "name", sort: (c) => c.services[0], cell: (c) => c.services.join(", ") || NOTHING },
    { title: "Verdict", sort: (c) => c.verdict, cell: (c) => badge(c.verdict, TONES[c.verdict]) },
    { title: "Offset", class: "figure", sort: (c) => c.offset_ns, cell: (c) => (isShown(c.offset_ns) ? signed(c.offset_ns) : NOTHING) },
    plot,
    { title: "Bounds", class: "figure", cell: boundsWords },
    references.size > 1 && { title: "Against", class: "name", cell: (c) => c.reference ?? NOTHING },
    clocks.some((c) => c.drift_ppm) && { title: "Drift", class: "figure", sort: (c) => c.drift_ppm, cell: driftWords },
  ];
  if (searchBox.value !== (state.find ?? "")) searchBox.value = state.find ?? "";
  return section(
    "clocks", "Clocks", clocksLead(clocks, references, plot),
    html("p", { class: "switch" }, searchBox,
      state.find && html("span", { class: "note", role: "status" }, `${number(clocks.length)} of ${counted(data.clocks.length, "clock")}`)),
    table("clocks", columns.filter(isShown), clocks, 6),
    leftOut(data.more_clocks, "clock"),
    explanations(clocks, data.summary),
  );
}

function clocksLead(clocks, references, plot) {
  const against = references.size === 1 ? [...references][0] : "a reference clock";
  return [
    "Offsets are estimates, against the right clocks.",
    references.size > 0 && `Bounds are what the traffic proves, against ${against}.`,
    plot && clocks.some((clock) => isShown(clock.offset_ns)) && "A dot is the estimate.",
    plot?.isLog && "The scale is logarithmic.",
  ].filter(Boolean).join(" ");
}

function explanations(clocks, summary) {
  const told = new Set(clocks.filter((c) => c.verdict !== "ok").map((c) => c.explanation));
  told.delete(summary);
  const shown = [...told].slice(0, state.clocks ? 100 : 4);
  return shown.length > 0 && sentences(shown);
}

function boundsWords({ id, reference, min_ns: low, max_ns: high }) {
  if (id === reference) return "reference";
  if (!isShown(low)) return isShown(high) ? `at most ${signed(high)}` : NOTHING;
  if (!isShown(high)) return `at least ${signed(low)}`;
  const grain = Math.abs(high - low) || Infinity;
  if (grain < Math.abs(low) / 1000) return `${signed((low + high) / 2)} ± ${duration(grain / 2)}`;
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
