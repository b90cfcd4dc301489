// Scales and axes. A scale is a function from a value to a position, with `ticks`: [value, label].

const DAY_MS = 86_400_000;
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 10800, 21600, 43200];
const DECADES = [
  MS, 10 * MS, 100 * MS, SECOND, 10 * SECOND, 2 * MINUTE, 20 * MINUTE, 3 * HOUR, 30 * HOUR, 300 * HOUR,
];

function linear([low, high], [from, to]) {
  return (value) => from + ((value - low) / (high - low || 1)) * (to - from);
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least || 1));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function multiples([low, high], step) {
  const first = Math.ceil(low / step), count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, index) => (first + index) * step);
}

const tickLabel = (ns, step) =>
  ns ? duration(ns, step).replace(/(\.\d*?)0+ /, "$1 ").replace(". ", " ") : "0";

function durationScale(domain, range, count) {
  const least = (domain[1] - domain[0]) / count;
  const unit = least > 20 * MINUTE ? HOUR : least > 20 * SECOND ? MINUTE : 1;
  const step = unit * roundStep(Math.max(least / unit, 1));
  const ticks = multiples(domain, step).map((ns) => [ns, tickLabel(ns, step)]);
  return Object.assign(linear(domain, range), { ticks });
}

// Linear near zero and logarithmic beyond, so that microseconds and hours share one axis.
function logScale(domain, range, count) {
  const [low, high] = domain.map((ns) => 2 * ns); // room for the next tick
  const bend = (ns) => Math.asinh(ns / (MS / 4));
  const place = linear([bend(low), bend(high)], range);
  const stride = Math.ceil((bend(high) - bend(low)) / Math.LN10 / count);
  const sizes = DECADES.filter((_, index) => index % stride === (stride > 1 ? 1 : 0));
  const values = [0, ...sizes, ...sizes.map((ns) => -ns)].filter((ns) => low <= ns && ns <= high);
  const ticks = values.sort((a, b) => a - b).map((ns) => [ns, tickLabel(ns)]);
  return Object.assign((ns) => place(bend(ns)), { ticks, isLog: true });
}

function clockScale(domain, range, count) {
  const least = (domain[1] - domain[0]) / count;
  const step = CLOCK_STEPS.find((s) => s * 1000 >= least) * 1000 || DAY_MS * Math.ceil(least / DAY_MS);
  const label = (ms) => (ms % DAY_MS || step < 3600_000 ? timeOfDay(ms) : dayOf(ms));
  const ticks = multiples(domain, step).map((ms) => [ms, label(ms)]);
  return Object.assign(linear(domain, range), { ticks });
}

function shareScale(most, range, count) {
  const reach = Math.max(most, 0.01), step = roundStep(reach / count);
  const top = Math.min(Math.ceil(reach / step) * step, 1);
  const ticks = multiples([0, top + step / 100], step).map((share) => [share, percent(share)]);
  return Object.assign(linear([0, top], range), { ticks });
}

// Grid lines from `top` to `bottom`, with labels at `labelY` where there is room for them.
function xAxis(x, [top, bottom], labelY, width) {
  let free = 0;
  return x.ticks.map(([value, label]) => {
    const at = x(value), half = textWidth(label) / 2;
    const centre = clamp(at, half, width - half), fits = isShown(labelY) && centre - half >= free;
    if (fits) free = centre + half + 10;
    return [
      svg("line", { class: "grid", x1: at, x2: at, y1: top, y2: bottom }),
      fits && svg("text", { class: "tick middle", x: centre, y: labelY }, label),
    ];
  });
}

function yAxis(y, [left, right]) {
  return y.ticks.map(([value, label]) => [
    svg("line", { class: value ? "grid" : "zero", x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { class: "tick end", x: left - 8, y: y(value) + 4 }, label),
  ]);
}

function picture(width, height, label, ...children) {
  return svg("svg", { width, height, role: "img", "aria-label": label }, children);
}
