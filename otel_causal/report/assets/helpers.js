// Elements, words and colours for every view. Strings only ever become text nodes.

const US = 1e3, MS = 1e6, SECOND = 1e9, HOUR = 3600 * SECOND;
const COLOURS = 10, FIRST_ROWS = 10;
const NOTHING = "–";

// What the reader has chosen. It outlives every redraw.
const state = {};

const isShown = (value) => value !== null && value !== undefined && value !== false;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice("on".length), value);
    else if (isShown(value)) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter(isShown));
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const tooltip = (text) => svg("title", {}, text);
const note = (...children) => html("p", { class: "note" }, children);
const badge = (text, tone) => html("span", { class: `badge ${tone}` }, text);

function section(id, title, lead, ...children) {
  return html("section", { id }, html("h2", {}, title), lead && note(lead), children);
}

// Pairs of label and number. A null number is left out.
function tiles(pairs) {
  const tile = ([label, value]) =>
    html("div", {}, html("dt", {}, label), html("dd", {}, number(value)));
  return html("dl", { class: "tiles" }, pairs.filter(([, value]) => isShown(value)).map(tile));
}

// A box that scrolls sideways. The shell restores focus and scrolling by `data-key`.
function scroller(key, label, ...children) {
  const attributes = { class: "scroller", "data-key": key, tabindex: 0, role: "group" };
  return html("div", { ...attributes, "aria-label": label }, children);
}

// Columns are {title, cell(row), class}. The first rows show, and a button opens the rest.
function table(key, columns, rows, first = FIRST_ROWS) {
  const isLong = rows.length > first + 2, isOpen = Boolean(state[key]);
  const head = columns.map((c) => html("th", { scope: "col", class: c.class }, c.title));
  const line = (row) =>
    html("tr", {}, columns.map((c) => html("td", { class: c.class }, c.cell(row))));
  const body = html("tbody", {}, (isLong && !isOpen ? rows.slice(0, first) : rows).map(line));
  const onclick = () => choose({ [key]: !isOpen });
  const label = isOpen ? "Show fewer" : `Show all ${number(rows.length)} ${key}`;
  return [
    scroller(key, key, html("table", {}, html("thead", {}, html("tr", {}, head)), body)),
    isLong && html("button", { "data-key": `${key}-all`, "aria-expanded": `${isOpen}`, onclick }, label),
  ];
}

// Radio buttons. Options are {label, checked, disabled, pick()}.
function choices(key, label, options) {
  const radio = ({ checked, disabled, pick }, index) =>
    html("input", {
      type: "radio", name: key, "data-key": `${key}-${index}`, checked, disabled, onchange: pick,
    });
  const labels = options.map((option, index) => html("label", {}, radio(option, index), option.label));
  return html("div", { class: `choices ${key}`, role: "radiogroup", "aria-label": label }, labels);
}

// A function from a name to the class that sets its --colour.
function palette(names) {
  const order = new Map([...new Set(names)].sort().map((name, index) => [name, index]));
  return (name) => `colour-${order.get(name) % COLOURS}`;
}

// Pairs of label and colour class.
function legend(pairs) {
  const item = ([label, colour]) => html("li", {}, html("i", { class: colour }), label);
  return html("ul", { class: "legend" }, pairs.map(item));
}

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
  if (size >= 2 * HOUR) return [HOUR, "h", 1];
  if (size >= SECOND) return [SECOND, "s", 2];
  if (size >= 100 * US) return [MS, "ms", size >= 10 * MS ? 1 : 2];
  return size >= US || !size ? [US, "us", 0] : [1, "ns", 0];
}

// With a `grain`, there are enough decimals to tell apart two values that far apart.
function duration(ns, grain = Infinity) {
  const [size, name, decimals] = unitOf(ns);
  const needed = clamp(Math.ceil(Math.log10(size / grain)), decimals, 9);
  return minus(`${(ns / size).toFixed(needed)} ${name}`);
}

const signed = (ns, grain) => (ns > 0 ? "+" : "") + duration(ns, grain);
const timeOfDay = (unixMs) => new Date(unixMs).toISOString().slice(11, 19);
const dayOf = (unixMs) => new Date(unixMs).toISOString().slice(0, 10);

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
