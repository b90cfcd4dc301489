// The report on clocks: what is wrong and what to do, and then the evidence.

const TONES = { ok: "ok", ahead: "problem", behind: "problem", suspect: "warning", unknown: "unknown" };
const FIRST_CONCERNS = 3;

const isWrong = (clock) => ["ahead", "behind", "suspect"].includes(clock.verdict);

addView((data, width) => [
  [...groups(data.concerns, (concern) => concern.when)].map(concernsSection),
  data.totals.spans > 0 && tiles([
    ["Violations", data.totals.violations],
    ["Edges", data.totals.edges],
    ["Edges between clocks", data.totals.cross_clock_edges],
    ["Spans", data.totals.spans],
    ["Traces", data.totals.traces],
  ]),
  data.clocks.length > 0 && clocksSection(data, width),
  (data.bars.length > 0 || data.incidents.length > 0) && timeSection(data, width),
  data.hops.length > 0 && hopsSection(data),
  tracesSection(data, width),
  data.habits.length > 0 && section("habits", "Habits, which are no skew", null, sentences(data.habits)),
]);

function concernsSection([when, concerns]) {
  const id = when.toLowerCase().replaceAll(" ", "-"), isOpen = Boolean(state[id]);
  const shown = concerns.slice(0, isOpen ? Infinity : FIRST_CONCERNS);
  const onclick = () => choose({ [id]: !isOpen && "all" });
  return section(
    id, when, null,
    shown.map((concern, index) => concernCard(concern, `${id}-${index}`)),
    concerns.length > FIRST_CONCERNS && html(
      "button", { "data-key": `${id}-all`, "aria-expanded": `${isOpen}`, onclick },
      isOpen ? "Show fewer" : `Show all ${number(concerns.length)}`,
    ),
  );
}

function concernCard({ tone, what, why, steps, commands }, key) {
  const command = ([text, use], index) => html("li", {}, copyable(`${key}-${index}`, text), " ", html("span", { class: "note" }, use));
  return html(
    "article", { class: `concern ${tone}` },
    html("h3", {}, what),
    html("dl", {},
      html("dt", {}, "Why"), html("dd", {}, why),
      html("dt", {}, "Next"), html("dd", {}, steps.join(" "), html("ul", { class: "commands" }, commands.map(command)))),
  );
}
