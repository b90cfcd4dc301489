// Step times, and a map of how late each rank came in each step.

const LEFT = 80, BARS_TOP = 10, BARS_BOTTOM = 74, MAP_TOP = 92, AXIS = 22, LABEL_HEIGHT = 14;
// Past these, neighbours share a cell. It shows the worst of them, so one late rank never fades.
const MOST_BANDS = 128, NARROWEST_CELL = 2;
const MAP_HEIGHT = 384, TALLEST_BAND = 26;
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function mapSection(job, width) {
  const grid = gridOf(job, width), full = fullColourAt(job);
  const readout = html("p", { id: "cell", class: "note", "aria-live": "polite" }, "Point at a cell to read it, or Tab to the map and use the arrow keys.");
  const cursor = svg("rect", { class: "cursor" });
  const frame = picture(
    width, MAP_TOP + grid.height + AXIS, "Step times, and how late each rank came in each step",
    stepBars(job, grid), rankLabels(job, grid), stepLabels(job, grid), cursor,
  );
  const show = (across, down) => {
    const { x, y, bands, columns } = grid;
    fill(cursor, { x: x(across), y: y(down), width: x(1) - x(0), height: y(1) - y(0) }, []);
    readout.textContent = cellWords(job, cellOf(bands[down], columns[across]));
  };
  if (state.rank || state.step) show(...chosenCell(job, grid));
  const map = html("div", { class: "heat", ...mapControls(job, grid, frame, show) }, cells(grid, full), frame);
  return section("heat", `Lateness by rank and ${job.unit}`, mapLead(job, grid), mapKey(job, full), readout, map);
}

// The one in the address, or else the worst rank's latest.
function chosenCell({ steps, rows }, { bands, columns }) {
  const worst = worstFirst(rows)[0], row = rows.find(({ rank }) => `${rank}` === state.rank) ?? worst;
  const across = columns.findIndex((column) => column.some((index) => `${steps[index]}` === state.step));
  return [across < 0 ? columns.length - 1 : across, bands.findIndex((band) => band.includes(row))];
}

function mapControls(job, grid, frame, show) {
  const { bands, columns, width, height } = grid;
  const within = (across, down) => [clamp(across, 0, columns.length - 1), clamp(down, 0, bands.length - 1)];
  const pick = (across, down) => {
    remember({ step: job.steps[columns[across][0]], rank: bands[down][0].rank });
    show(across, down);
  };
  const under = ({ clientX, clientY }) => {
    const box = frame.getBoundingClientRect(), place = (at, size, { length }) => Math.floor((at / size) * length);
    return within(place(clientX - box.left - LEFT, width, columns), place(clientY - box.top - MAP_TOP, height, bands));
  };
  const onkeydown = (press) => {
    const move = MOVES[press.key], stride = press.shiftKey ? 10 : 1, [across, down] = chosenCell(job, grid);
    if (!move || press.altKey || press.ctrlKey || press.metaKey) return;
    press.preventDefault();
    pick(...within(across + stride * move[0], down + stride * move[1]));
  };
  return {
    tabindex: 0, "data-key": "heat", role: "application", "aria-label": "Heat map. Arrow keys move by a cell, and with Shift by ten",
    onkeydown,
    onfocus: () => show(...chosenCell(job, grid)),
    onpointermove: (event) => show(...under(event)),
    onpointerdown: (event) => pick(...under(event)),
  };
}

function mapLead({ job, unit, rows, steps, step_ns, more_steps, more_ranks }, { bands, columns }) {
  return [
    `${job}: ${counted(rows.length, "rank")}, ${unit === "step" ? "on aligned clocks" : "by how much less time each spent inside operations than its peers"}.`,
    step_ns.some(isShown) && "Bars are step times.",
    more_steps > 0 && `These are the latest ${number(steps.length)} of ${counted(steps.length + more_steps, unit)}; --until shows earlier ones.`,
    more_ranks > 0 && `The ${counted(more_ranks, "rank")} that caused the least waiting are left out.`,
    bands[0].length > 1 && `Each row shows the worst of ${bands[0].length} ranks.`,
    columns[0].length > 1 && `Each column shows the worst of ${columns[0].length} ${unit}s.`,
  ].filter(isShown).join(" ");
}

function chunks(items, most) {
  const size = Math.ceil(items.length / most);
  return Array.from({ length: Math.ceil(items.length / size) }, (_, i) => items.slice(i * size, (i + 1) * size));
}

// A band is a list of rows, and a column a list of indices into the steps.
function gridOf({ rows, steps }, sectionWidth) {
  const width = sectionWidth - LEFT, bands = chunks(rows, MOST_BANDS);
  const columns = chunks([...steps.keys()], Math.floor(width / NARROWEST_CELL));
  const height = bands.length * Math.min(Math.floor(MAP_HEIGHT / bands.length), TALLEST_BAND);
  const x = linear([0, columns.length], [LEFT, sectionWidth]);
  const y = linear([0, bands.length], [MAP_TOP, MAP_TOP + height]);
  return { bands, columns, width, height, x, y };
}

// Not the greatest value: one spike would hide a slow rank, and a healthy job's jitter would glow.
function fullColourAt({ rows, step_ns, baseline_step_ns }) {
  const usual = (row) => quantile(row.late_ns, 0.9) ?? 0;
  const slow = Math.max(0, ...rows.filter((row) => row.verdict === "slow").map(usual));
  const step = baseline_step_ns ?? quantile(step_ns, 0.5) ?? 0;
  if (slow) return Math.max(slow, step / 20);
  return step / 4 || Math.max(MS, ...rows.map(usual));
}

// The latest arrival in a cell, and the first that is missing from it.
function cellOf(band, column) {
  let latest = null, missing = null;
  for (const row of band) {
    for (const index of column) {
      const ns = row.late_ns[index];
      if (!isShown(ns)) missing ??= { row, index };
      else if (!latest || ns > latest.ns) latest = { row, index, ns };
    }
  }
  return { latest, missing };
}

// One pixel a cell, which the style sheet stretches.
function cells({ bands, columns, width, height }, full) {
  const canvas = html("canvas", { width: columns.length, height: bands.length, "aria-hidden": "true" });
  Object.assign(canvas.style, { left: `${LEFT}px`, top: `${MAP_TOP}px`, width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d"), image = context.createImageData(columns.length, bands.length);
  const late = channels("--problem"), gap = channels("--muted");
  bands.forEach((band, down) => columns.forEach((column, across) => {
    const { latest, missing } = cellOf(band, column);
    const heat = clamp((latest?.ns ?? 0) / full, 0, 1), at = 4 * (down * columns.length + across);
    const isGap = missing && heat < 0.5;
    image.data.set(isGap ? gap : late, at);
    image.data[at + 3] = 255 * (isGap ? 0.6 : heat);
  }));
  context.putImageData(image, 0, 0);
  return canvas;
}

function channels(variable) {
  const hex = getComputedStyle(main).getPropertyValue(variable);
  return hex.match(/[0-9a-f]{2}/gi).map((pair) => parseInt(pair, 16));
}

function mapKey({ rows, baseline_step_ns }, full) {
  return html(
    "ul", { class: "legend" },
    html("li", {}, "On time ", html("i", { class: "ramp" }), `${duration(full)} late or more`),
    rows.some((row) => row.late_ns.includes(null)) && html("li", {}, html("i", { class: "gap" }), "No record"),
    isShown(baseline_step_ns) && html("li", {}, html("i", { class: "baseline" }), `Baseline step, ${duration(baseline_step_ns)}`),
  );
}

function stepBars({ step_ns, baseline_step_ns: baseline }, { columns, x }) {
  const longest = columns.map((column) => Math.max(0, ...column.map((index) => step_ns[index] ?? 0)));
  const most = Math.max(...longest, baseline ?? 0), right = x(columns.length);
  if (!most) return null;
  const y = durationScale([0, most], [BARS_BOTTOM, BARS_TOP], 3), pitch = x(1) - x(0);
  const bar = (ns, across) => svg("rect", {
    class: "rate colour-0", x: x(across), y: y(ns), width: pitch - (pitch > 4), height: BARS_BOTTOM - y(ns),
  });
  return [
    yAxis(y, [LEFT, right]),
    longest.map(bar),
    isShown(baseline) && svg("line", { class: "baseline", x1: LEFT, x2: right, y1: y(baseline), y2: y(baseline) }),
  ];
}

// Named ranks take their places first, the worst before the rest.
function rankLabels({ rows }, { bands, height, y }) {
  const size = bands[0].length, taken = [];
  const pitch = height / rows.length;
  const stride = pitch >= LABEL_HEIGHT ? 1 : 2 ** Math.ceil(Math.log2((2 * LABEL_HEIGHT) / pitch));
  const wanted = [...worstFirst(rows.filter(isNamed)), ...rows.filter((_, index) => index % stride === 0)];
  return wanted.map((row) => {
    const at = y(Math.floor(rows.indexOf(row) / size) + 0.5);
    if (taken.some((other) => Math.abs(other - at) < LABEL_HEIGHT)) return null;
    taken.push(at);
    const tone = isNamed(row) ? `remark ${RANK_TONES[row.verdict]}` : "tick";
    return svg("text", { class: `end ${tone}`, x: LEFT - 6, y: at + 4 }, `rank ${row.rank}`);
  });
}

function stepLabels({ steps, unit }, { columns, width, height, x }) {
  const room = textWidth(`${steps.at(-1)}`) + 32, y = MAP_TOP + height + 16;
  const stride = roundStep(Math.max((room * columns.length) / width, 1));
  const label = (across) => {
    const text = `${steps[columns[across][0]]}`, half = textWidth(text) / 2;
    return svg("text", { class: "tick middle", x: clamp(x(across + 0.5), LEFT + half, LEFT + width - half), y }, text);
  };
  return [svg("text", { class: "tick end", x: LEFT - 6, y }, unit), multiples([0, columns.length - 1], stride).map(label)];
}

function cellWords({ steps, unit, step_ns }, { latest, missing }) {
  const { index } = latest ?? missing, who = ({ row }) => `Rank ${row.rank}${row.host ? ` on ${row.host}` : ""}`;
  return [
    unit === "step" ? `Step ${steps[index]}${isShown(step_ns[index]) ? ` took ${duration(step_ns[index])}` : ""}.` : `Period ${steps[index]}.`,
    latest && `${who(latest)} was ${latest.ns > 0 ? `${duration(latest.ns)} late` : "on time"}.`,
    missing && `${who(missing)} has no record.`,
  ].filter(isShown).join(" ");
}
