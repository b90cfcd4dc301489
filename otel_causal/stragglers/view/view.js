// The report on a job's ranks: its step times, a rank-by-step heat map and the worst ranks.

const RANK_TONES = { ok: "ok", slow: "problem", absent: "warning" };
const CLOCK_TONES = { ok: "ok", ahead: "warning", behind: "warning", suspect: "warning" };
const isNamed = (row) => row.verdict !== "ok";
const durationOrNothing = (ns) => (isShown(ns) ? duration(ns) : NOTHING);

// A canvas does not follow the style sheet.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

addView(({ stragglers: job }, width) => job && [
  job.findings.length > 0 && section("findings", "Findings", null, sentences(job.findings)),
  job.rows.length > 0 && job.steps.length > 0 && mapSection(job, width),
  job.rows.length > 0 && ranksSection(job),
]);

function quantile(values, share) {
  const sorted = Float64Array.from(values.filter(isShown)).sort();
  return sorted.length ? sorted[Math.floor(share * sorted.length)] : null;
}

function worstFirst(rows) {
  const order = (row) => ["absent", "slow", "ok"].indexOf(row.verdict);
  const isOnlyOff = (row) => !isNamed(row) && CLOCK_TONES[row.clock_verdict] === "warning";
  return rows.toSorted((a, b) =>
    order(a) - order(b) || isOnlyOff(b) - isOnlyOff(a)
    || Boolean(b.not_judged) - Boolean(a.not_judged) || b.caused_wait_ns - a.caused_wait_ns);
}

function verdictCell({ verdict, not_judged: why }) {
  return why ? [badge("Not judged", "unknown"), " ", html("span", { class: "note" }, why)] : badge(verdict, RANK_TONES[verdict]);
}

function ranksSection({ rows, more_ranks }) {
  const columns = [
    { title: "Rank", sort: (row) => row.rank, cell: (row) => `${row.rank}` },
    { title: "Host", class: "name", sort: (row) => row.host, cell: (row) => row.host || NOTHING },
    { title: "Verdict", cell: verdictCell },
    { title: "Wait caused", class: "figure", sort: (row) => row.caused_wait_ns, cell: (row) => duration(row.caused_wait_ns) },
    { title: "Median lateness", class: "figure", cell: (row) => durationOrNothing(quantile(row.late_ns, 0.5)) },
    { title: "Clock", cell: (row) => badge(row.clock_verdict, CLOCK_TONES[row.clock_verdict] ?? "unknown") },
    { title: "Offset", class: "figure", sort: (row) => row.offset_ns, cell: (row) => (isShown(row.offset_ns) ? signed(row.offset_ns) : NOTHING) },
  ];
  const lead = "Absent and slow ranks first, then wrong clocks, which delay nobody, and ranks that were not judged.";
  return section("ranks", "Ranks", lead, table("ranks", columns, worstFirst(rows)), leftOut(more_ranks, "rank"));
}
