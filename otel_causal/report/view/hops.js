// The table of hops. A row with violations opens its worst traces.

const hopKey = ([cause, effect]) => `${cause} → ${effect}`;

function hopsSection(data) {
  const isWanted = wanted(data), drawn = new Set(data.witnesses.map((one) => hopKey(one.hop)));
  const hops = data.hops.filter((hop) => isWanted(hop.cause_clock) || isWanted(hop.clock));
  const columns = [
    { title: "From", class: "name", sort: (hop) => hop.cause_clock, cell: (hop) => hop.cause_clock },
    { title: "To", class: "name", sort: (hop) => hop.clock, cell: (hop) => hop.clock },
    { title: data.live ? "Margin now" : "Margin", class: "figure", sort: (hop) => hop.margin_ns, cell: marginCell },
    { title: "Violations", class: "figure", sort: (hop) => hop.violations, cell: (hop) => number(hop.violations) },
    { title: "Edges", class: "figure", sort: (hop) => hop.edges, cell: (hop) => number(hop.edges) },
    { title: "Share", class: "figure", sort: (hop) => hop.violations / hop.edges || 0, cell: shareCell },
    drawn.size > 0 && { title: "Traces", class: "figure", cell: (hop) => tracesButton(hop, drawn) },
  ];
  const lead = "A hop's margin is how much more skew it can take. It is negative once times run backwards.";
  return section("hops", "Hops", lead, table("hops", columns.filter(isShown), hops, 5), leftOut(data.more_hops, "hop"));
}

function tracesButton({ cause_clock, clock }, drawn) {
  const key = hopKey([cause_clock, clock]);
  const onclick = () => {
    openTraces({ hop: key });
    goTo("traces");
  };
  return drawn.has(key) && html("button", { "data-key": `hop-${key}`, "aria-label": `Worst traces of ${key}`, onclick }, "Worst");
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
