// The worst traces, each with the violation that it is shown for.

const MOST_LISTED = 12;

let reading; // on a live page the trace being read stays, though worse ones replace it in the data

function tracesSection(data, width) {
  const all = reading && reading.trace_id === state.trace ? [...data.witnesses, reading] : data.witnesses;
  const onHop = all.filter((one) => hopKey(one.hop) === state.hop);
  const once = [...groups(onHop.length ? onHop : all, (one) => one.trace_id).values()].map(([first]) => first);
  const asked = [...once, ...all].find((one) => one.trace_id === state.trace);
  const gone = state.trace && !asked ? `trace ${state.trace}` : state.hop && !onHop.length && `any trace of ${state.hop}`;
  const notice = gone && absence(gone, data.live, once.length > 0);
  if (!once.length) return notice ? section("traces", "Worst traces", null, notice) : null;
  const trace = (reading = asked ?? once[0]);
  const listed = once.filter((one, index) => index < MOST_LISTED || one === trace);
  const isRepaired = state.times === "repaired" && trace === asked && !trace.unrepaired;
  const showAll = () => openTraces({ hop: null });
  return section(
    "traces", onHop.length ? `Worst traces of ${state.hop}` : "Worst traces", null,
    notice || null,
    listed.length > 1 && choices("trace", "Trace", listed.map((one) => traceOption(one, trace, listed))),
    onHop.length > 0 && html("button", { "data-key": "all-traces", onclick: showAll }, "Show every hop's"),
    html("p", { class: "witness" }, trace.sentence.replace(` (trace ${trace.trace_id})`, "")),
    html("p", { class: "switch" }, html("span", {}, "Trace ", copyable("trace-id", trace.trace_id)), traceLink(trace)),
    trace.spans.length > 0 && traceFigure(trace, isRepaired, width),
    leftOut(trace.more_spans, "span"),
  );
}

function absence(what, isLive, hasOthers) {
  const told = isLive ? `This page no longer has ${what}: it keeps only the worst recent traces.` : `This report does not have ${what}.`;
  return html("p", { id: "absent", role: "status" }, html("span", { class: "warning" }, told, hasOthers && " Another is shown below."));
}

// A trace opens as it was reported, whatever was chosen for the last one.
function openTraces(changes) {
  choose({ trace: null, times: null, at: "traces", ...changes });
}

// Ids may be padded with zeros, so the label has as much of the end as tells them apart.
function traceOption(one, chosen, listed) {
  const isOwn = (digits) => listed.filter(({ trace_id: id }) => id.endsWith(one.trace_id.slice(-digits))).length < 2;
  const id = one.trace_id.slice(-[6, 16, 32].find(isOwn));
  return {
    label: `${one.hop[0] === one.hop[1] ? `within ${one.hop[0]}` : hopKey(one.hop)}, ${duration(one.by_ns)} (…${id})`,
    checked: one === chosen,
    pick: () => openTraces({ trace: one.trace_id }),
  };
}

function traceLink({ url }) {
  const attributes = { href: url, target: "_blank", rel: "noreferrer", "data-key": "trace-link" };
  return url && html("a", attributes, "Open this trace");
}

function traceFigure(trace, isRepaired, width) {
  const services = [...new Set(trace.spans.map((span) => span.service))], colour = palette(services);
  const remark = (id) => trace.wrong.includes(id) && "wrong clock";
  return [
    html("div", { class: "spread" },
      timeSwitch(trace, isRepaired), legend(services.map((name) => [name, colour(name)]))),
    trace.unrepaired && html("p", { id: "unrepaired", class: "note" }, `Repair leaves this trace as it is: ${trace.unrepaired}.`),
    drawLanes(trace, { width, isRepaired, colour, remark }),
    spanList(timed(trace, isRepaired).spans),
  ];
}

function timeSwitch(trace, isRepaired) {
  const option = (label, value) => ({
    label,
    checked: value === isRepaired,
    disabled: value && Boolean(trace.unrepaired),
    pick: () => choose({ trace: trace.trace_id, times: value && "repaired", at: "traces" }),
  });
  const count = backwardArrows(timed(trace, isRepaired).arrows).length;
  const told = count ? counted(count, "backward arrow") : "No backward arrows";
  return html(
    "div", { class: "switch" },
    choices("times", "Times", [option("Reported times", false), option("Repaired times", true)]),
    html("span", { id: "backward", class: count ? "problem" : "ok" }, told),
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
  const ontoggle = (event) => remember({ list: event.target.open && "spans" });
  return html(
    "details", { open: Boolean(state.list), ontoggle },
    html("summary", { "data-key": "span-list" }, "Spans as a table"),
    table("spans", columns, spans, Infinity),
  );
}
