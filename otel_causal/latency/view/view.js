// Where a request's time goes: each kind of request, and then each stage and hop of them all.

const FIRST_KINDS = 3, FIRST_STAGES = 20;

const marked = (text, mark) => (mark ? html("span", { class: "warning" }, text + mark) : text);

function stageTable(key, rows) {
  const figure = (title, sort, cell) => ({ title, class: "figure", sort, cell });
  const both = (title, of) => [
    figure(`${title}, reported`, (row) => row[of].reported_ns, (row) => marked(duration(row[of].reported_ns), row[of].distorted && "!")),
    figure(`${title}, corrected`, (row) => row[of].corrected_ns, (row) => marked(duration(row[of].corrected_ns), row[of].uncertain && "?")),
  ];
  const columns = [
    { title: "Stage or hop", class: "name", sort: (row) => row.name, cell: (row) => withArrows(row.name) },
    ...both("Median", "median"),
    ...both("p99", "p99"),
    figure("Count", (row) => row.count, (row) => number(row.count)),
    isShown(rows[0].share) && figure("Share", (row) => row.share, (row) => percent(row.share)),
    rows.some((row) => row.doubt) && { title: "What the clocks allow", cell: (row) => row.doubt },
  ];
  return table(key, columns.filter(isShown), rows, FIRST_STAGES);
}

function kindCards({ kinds, more_kinds: more }, width) {
  const isOpen = Boolean(state.kinds) || kinds.slice(FIRST_KINDS).some((kind) => kind.name === state.kind);
  const onclick = () => choose(isOpen ? { kinds: null, kind: null } : { kinds: "all" });
  return [
    kinds.slice(0, isOpen ? Infinity : FIRST_KINDS).map((kind, index) => kindCard(kind, index, width)),
    kinds.length > FIRST_KINDS && html(
      "button", { "data-key": "kinds-all", "aria-expanded": `${isOpen}`, onclick },
      isOpen ? "Show fewer" : `Show all ${number(kinds.length)} kinds of request`,
    ),
    isOpen && leftOut(more, "kind"),
  ];
}

function latencySection({ latency, summary }, width) {
  const titled = (title, key, rows) => rows.length > 0 && [html("h3", {}, title), stageTable(key, rows)];
  return section(
    "latency", "Where a request's time goes", latency.summary !== summary && latency.summary,
    kindCards(latency, width),
    titled("On the critical paths of all requests", "stages", latency.rows),
    leftOut(latency.more_rows, "row"),
    titled("From the start of a request", "totals", latency.totals),
    titled("Work that nobody waited for, or outside its request", "others", latency.apart),
    latency.notes.map((text) => note(text)),
  );
}

addView((data, width) => data.latency && latencySection(data, width));
