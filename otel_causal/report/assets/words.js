// Numbers, times and names as text.

const US = 1e3, MS = 1e6, SECOND = 1e9, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE;
const NOTHING = "–";

const isShown = (value) => value !== null && value !== undefined && value !== false;
const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const minus = (text) => text.replace("-", "−");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const extent = (values) =>
  values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

function percent(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : `${Number((share * 100).toFixed(1))}%`;
}

// Size, name and decimals. These follow words.py, so that figures match the sentences.
function unitOf(ns) {
  const size = Math.abs(ns);
  if (size >= 3597 * SECOND) return [HOUR, "h", 1];
  if (size >= 2 * MINUTE) return [MINUTE, "min", 1];
  if (size >= SECOND) return [SECOND, "s", 2];
  if (size >= 100 * US) return [MS, "ms", size >= 10 * MS ? 1 : 2];
  return size >= US || !size ? [US, "us", 0] : [1, "ns", 0];
}

// With a `grain`, there are enough decimals to tell apart two values that far apart.
function duration(ns, grain = Infinity) {
  const [size, name, decimals] = unitOf(ns);
  if (size > SECOND) return grain < size / 10 ? inParts(ns, size, name, grain) : minus(`${Number((ns / size).toFixed(1))} ${name}`);
  const needed = clamp(Math.ceil(Math.log10(size / grain)), decimals, 9);
  return minus(`${(ns / size).toFixed(needed)} ${name}`);
}

// "1 h 3.20 ms", since nobody can read 1.00000089 h.
function inParts(ns, size, name, grain) {
  const whole = Math.trunc(ns / size), rest = Math.abs(ns - whole * size);
  if (!whole) return inParts(ns, MINUTE, "min", grain);
  return minus(`${whole} ${name}${rest < grain / 2 ? "" : ` ${duration(rest, grain)}`}`);
}

const signed = (ns, grain) => (ns > 0 ? "+" : "") + duration(ns, grain);
const timeOfDay = (unixMs) => new Date(unixMs).toISOString().slice(11, 19);
const dayOf = (unixMs) => new Date(unixMs).toISOString().slice(0, 10);
const moment = (unixMs) => `${dayOf(unixMs)} ${timeOfDay(unixMs)} UTC`;

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text) {
  ruler.font = "12px system-ui, sans-serif"; // as `svg text` in page.css
  return ruler.measureText(text).width;
}

// SVG text neither wraps nor clips, so cut it to `width` pixels.
function fitted(text, width) {
  if (textWidth(text) <= width) return text;
  const letters = [...text].slice(0, Math.max(width / 3, 0));
  while (letters.length && textWidth(`${letters.join("")}…`) > width) letters.pop();
  return letters.length > 2 ? `${letters.join("")}…` : "";
}

// Labels for names that may differ only far along, as machines' do. Returns a Map.
function shortened(names, width) {
  const labels = new Map(names.map((name) => [name, withBothEnds(name, width)]));
  for (const alike of groups([...labels.keys()], (name) => labels.get(name)).values()) {
    if (alike.length < 2) continue;
    const letters = alike.map((name) => [...name]);
    const differs = (_, at) => letters.some((other) => other[at] !== letters[0][at]);
    const common = [...letters[0], ""].findIndex(differs), from = Math.max(common - 2, 0);
    alike.forEach((name, at) => labels.set(name, withBothEnds(`…${letters[at].slice(from).join("")}`, width)));
  }
  return labels;
}

function withBothEnds(text, width) {
  const letters = [...text];
  let label = text;
  for (let kept = Math.min(letters.length - 1, Math.floor(width / 3)); kept > 1 && textWidth(label) > width; kept--) {
    label = `${letters.slice(0, kept >> 1).join("")}…${letters.slice(-(kept - (kept >> 1))).join("")}`;
  }
  return label;
}

function groups(items, keyOf) {
  const found = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (found.has(key)) found.get(key).push(item);
    else found.set(key, [item]);
  }
  return found;
}
