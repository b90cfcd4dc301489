// The report on a job's ranks: its step times, a rank-by-step heat map and the worst ranks.

const RANK_TONES = { ok: "ok", slow: "problem", absent: "warning" };
const CLOCK_TONES = { ok: "ok", ahead: "warning", behind: "warning", suspect: "warning" };
const PARTS = { gpu: "GPU", host: "host" };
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

// A rank that only waits is no worse than its peers, but nothing has cleared it either.
function verdictCell({ verdict, not_judged: why, waits_in: wait }) {
  if (why) return [badge("Not judged", "unknown"), " ", html("span", { class: "note" }, why)];
  return wait && verdict === "ok" ? badge("waiting", "unknown") : badge(verdict, RANK_TONES[verdict]);
}

// A column is shown only if something was measured for it.
function ranksSection({ rows, more_ranks }) {
  const some = (test) => rows.some(test), isMeasured = (row) => row.late_ns.some(isShown);
  const columns = [
    { title: "Rank", sort: (row) => row.rank, cell: (row) => `${row.rank}` },
    some((row) => row.host) && { title: "Host", class: "name", sort: (row) => row.host, cell: (row) => row.host || NOTHING },
    some((row) => row.stage) && { title: "Stage", class: "figure", sort: (row) => row.stage, cell: (row) => `${row.stage}` },
    { title: "Verdict", cell: verdictCell },
    some((row) => row.slow_part) && { title: "Slow part", cell: (row) => PARTS[row.slow_part] ?? NOTHING },
    some((row) => row.waits_in) && { title: "Waits in", class: "name", sort: (row) => row.waits_in, cell: (row) => row.waits_in ?? NOTHING },
    some(isMeasured) && { title: "Wait caused", class: "figure", sort: (row) => row.caused_wait_ns, cell: (row) => (isMeasured(row) ? duration(row.caused_wait_ns) : NOTHING) },
    some(isMeasured) && { title: "Median lateness", class: "figure", cell: (row) => durationOrNothing(quantile(row.late_ns, 0.5)) },
    some((row) => row.clock_verdict !== "unknown") && { title: "Clock", cell: (row) => badge(row.clock_verdict, CLOCK_TONES[row.clock_verdict] ?? "unknown") },
    some((row) => isShown(row.offset_ns)) && { title: "Offset", class: "figure", sort: (row) => row.offset_ns, cell: (row) => (isShown(row.offset_ns) ? signed(row.offset_ns) : NOTHING) },
  ];
  const lead = "Absent and slow ranks first, then wrong clocks, which delay nobody, and ranks that were not judged.";
  return section("ranks", "Ranks", lead, table("ranks", columns.filter(isShown), worstFirst(rows)), leftOut(more_ranks, "rank"));
}
