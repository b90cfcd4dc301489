// One kind of request: bars of its critical path, and a typical trace and a slow one to open.

const PATH_ROW = 24, PATH_BAR = 16, OFF_THE_PATH = "off the critical path";
const BARS = [
  ["As reported", "typical_reported_ns"], ["Corrected", "typical_ns"], ["Slowest 1%", "slowest_ns"],
];

const withArrows = (name) => name.replace(" -> ", " → ");
// The last colour is grey, for the rest of the parts together.
const partColour = (index) => `colour-${Math.min(index, COLOURS - 1)}`;

function kindCard(kind, index, width) {
  const counts = `${counted(kind.requests, "request")}, ${percent(kind.share)} of the time`;
  return html(
    "article", { class: "kind" },
    html("h3", {}, kind.name, " ", html("span", { class: "note" }, counts)),
    kind.answers.map((text) => html("p", {}, text.replaceAll(" -> ", " → "))),
    pathBars(kind, width),
    legend(kind.parts.map((part, at) => [partLabel(part), partColour(at)])),
    example(kind, index, width),
  );
}

function partLabel(part) {
  const reported = part.distorted ? `, reported as ${duration(part.typical_reported_ns)}` : "";
  const slowest = part.slowest_ns > 10 * part.typical_ns ? `, and ${duration(part.slowest_ns)} in the slowest` : "";
  return `${withArrows(part.name)}, ${duration(part.typical_ns)}${reported}${slowest}`;
}

// A clock that is seconds off would leave the other bars as hairlines, so each fills the width.
// What runs backwards has no width, and is told in the legend.
function pathBars({ name, parts }, width) {
  const left = 84, right = width - 72;
  const bar = ([label, key], row) => {
    const lengths = parts.map((part) => Math.max(part[key], 0)), y = row * PATH_ROW;
    const sum = (values) => values.reduce((total, ns) => total + ns, 0);
    const x = linear([0, sum(lengths)], [left, right]);
    const piece = (part, at) => svg(
      "rect",
      { class: `part ${partColour(at)}`, x: x(sum(lengths.slice(0, at))), y, width: x(lengths[at]) - left, height: PATH_BAR },
      tooltip(`${withArrows(part.name)}\n${duration(part[key])}`),
    );
    return [
      svg("text", { class: "tick", y: y + 12 }, label),
      svg("g", {}, parts.map(piece)),
      svg("text", { class: "end", x: width, y: y + 12 }, duration(sum(parts.map((part) => part[key])))),
    ];
  };
  return picture(width, BARS.length * PATH_ROW - 6, `The critical path of ${name}`, BARS.map(bar));
}

function example({ name, examples }, index, width) {
  const which = state.kind === name && ["typical", "slow"].find((one) => one === state.example);
  const option = (label, value) => ({
    label, checked: value === which, pick: () => choose({ kind: value && name, example: value }),
  });
  const options = [option("No trace", false), option("A typical trace", "typical"), option("A slow trace", "slow")];
  return [choices(`example-${index}`, `A trace of ${name}`, options), which && drawnTrace(examples[which], width)];
}

function drawnTrace({ trace_id: id, url, spans, more_spans: more }, width) {
  const services = [...new Set(spans.map((span) => span.service))], own = palette(services);
  const colour = (service) => (service === OFF_THE_PATH ? "unknown" : own(service));
  const shown = spans.map((span) => (span.on_path ? span : { ...span, service: OFF_THE_PATH }));
  const link = url && html("a", { href: url, target: "_blank", rel: "noreferrer" }, "Open this trace");
  return [
    html("p", { class: "switch" }, html("span", {}, "Trace ", copyable("example-id", id), " on corrected clocks"), link),
    legend([...new Set(shown.map((span) => span.service))].map((service) => [service, colour(service)])),
    drawLanes({ spans: shown, arrows: [] }, { width, isRepaired: true, colour }),
    leftOut(more, "span"),
  ];
}
