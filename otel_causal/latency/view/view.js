// Where a request's time goes: each stage and hop, as reported and on corrected clocks.

const FIRST_STAGES = 20;

function corrected({ corrected_ns: ns, uncertain }) {
  const text = isShown(ns) ? duration(ns) : "unknown";
  return uncertain ? html("span", { class: "warning" }, `${text}?`) : text;
}

function latencySection({ summary, rows, more, notes }) {
  const figure = (title, sort, cell) => ({ title, class: "figure", sort, cell });
  const both = (title, key) => [
    figure(`${title}, reported`, (row) => row[key].reported_ns, (row) => duration(row[key].reported_ns)),
    figure(`${title}, corrected`, (row) => row[key].corrected_ns, (row) => corrected(row[key])),
  ];
  const columns = [
    { title: "Stage or hop", class: "name", sort: (row) => row.name, cell: (row) => row.name.replace(" -> ", " → ") },
    ...both("Median", "median"),
    ...both("p99", "p99"),
    figure("Share", (row) => row.share, (row) => percent(row.share)),
    rows.some((row) => row.doubt) && { title: "Could be", cell: (row) => row.doubt },
  ];
  return section(
    "latency", "Where a request's time goes", summary,
    table("stages", columns.filter(isShown), rows, FIRST_STAGES), leftOut(more, "row"), notes.map((text) => note(text)),
  );
}

addView(({ latency }) => latency && latencySection(latency));
