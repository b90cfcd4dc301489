// Elements and colours for every view. Strings only ever become text nodes.

const COLOURS = 10, FIRST_ROWS = 10;

// What the reader has chosen, as text. It outlives every redraw, and is in the page's address.
const state = Object.create(null);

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

// Text that the keyboard can copy: focus selects it.
function copyable(key, text) {
  const onfocus = ({ target }) => getSelection().selectAllChildren(target);
  const onblur = () => getSelection().removeAllRanges();
  return html("code", { tabindex: 0, "data-key": key, onfocus, onblur }, text);
}

const sentences = (texts) => html("ul", { class: "sentences" }, texts.map((text) => html("li", {}, text)));
const leftOut = (count, noun) => count > 0 && note(`Not shown: ${counted(count, `more ${noun}`)}.`);

// Columns are {title, cell(row), class, sort(row)}. The first rows show, and a button opens the rest.
function table(key, columns, rows, first = FIRST_ROWS) {
  const isLong = rows.length > first + 2, isOpen = Boolean(state[key]), sorted = inChosenOrder(key, columns, rows);
  const cell = (row, { title, class: kind, cell: of }) =>
    html("td", { class: kind, "data-title": typeof title === "string" && title }, of(row));
  const line = (row) => html("tr", {}, columns.map((column) => cell(row, column)));
  const head = html("thead", {}, html("tr", {}, columns.map((column) => columnHead(key, column))));
  const body = html("tbody", {}, (isLong && !isOpen ? sorted.slice(0, first) : sorted).map(line));
  const onclick = () => choose({ [key]: !isOpen && "all" });
  const label = isOpen ? "Show fewer" : `Show all ${number(rows.length)} ${key}`;
  return [
    scroller(key, key, html("table", {}, head, body)),
    isLong && html("button", { "data-key": `${key}-all`, "aria-expanded": `${isOpen}`, onclick }, label),
  ];
}

// A press sorts upward, the next downward, and a third puts the worst first again.
function columnHead(key, { title, sort, class: kind }) {
  const name = `${key}-by`, turn = [title, `-${title}`].indexOf(state[name]);
  const onclick = () => choose({ [name]: [title, `-${title}`, null][turn + 1] });
  const button = sort && html("button", { "data-key": `${name}-${title}`, onclick }, title);
  return html("th", { scope: "col", class: kind, "aria-sort": ["ascending", "descending"][turn] }, button || title);
}

const collator = new Intl.Collator("en", { numeric: true });

function inChosenOrder(key, columns, rows) {
  const chosen = state[`${key}-by`] ?? "", sign = chosen.startsWith("-") ? -1 : 1;
  const value = columns.find(({ title }) => title === chosen.replace(/^-/, ""))?.sort;
  const compare = (a, b) => {
    if (!isShown(a) || !isShown(b)) return isShown(b) - isShown(a);
    return sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
  };
  return value ? rows.toSorted((a, b) => compare(value(a), value(b))) : rows;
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

