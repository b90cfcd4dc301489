// The finding and its caveats, the views under them, the page's address, and a live page's refreshing.

const REFRESH_MS = 15_000, NARROWEST = 240;
// These change with each key that is pressed, so a run of them is one step for the Back button.
const RUNS_OF_CHOICES = ["find", "steps", "first", "second"];

const main = document.querySelector("main");
const views = [];
const page = { data: dataIn(document), at: Date.now(), isStale: false, isPaused: false, width: 0 };

// `view(data, width)` returns elements; `width` is the room inside a section, in pixels.
// It runs again after each `choose`, resize and refresh, and keeps what must last in `state`.
// Anyone may have typed the address, so a view trusts nothing that it finds there.
function addView(view) {
  views.push(view);
}

// A null or false value takes a choice back. With `isAStep`, the Back button takes it back too.
function remember(changes, isAStep = false) {
  for (const [key, value] of Object.entries(changes)) {
    if (isShown(value)) state[key] = `${value}`;
    else delete state[key];
  }
  const chosen = `${new URLSearchParams(Object.entries(state))}`;
  const address = location.href.split("#")[0] + (chosen && `#${chosen}`);
  const run = RUNS_OF_CHOICES.find((key) => key in changes) ?? null;
  const isNew = isAStep && address !== location.href && (!run || run !== history.state);
  if (isNew) history.pushState(run, "", address);
  else history.replaceState(history.state, "", address);
}

function choose(changes) {
  remember(changes, true);
  draw();
}

// Take the reader to a section, whichever way they are reading.
function goTo(id) {
  focusOn(id)?.scrollIntoView();
}

function focusOn(id) {
  const section = document.getElementById(id), heading = section?.querySelector("h2");
  if (heading) fill(heading, { tabindex: -1 }, []).focus({ preventScroll: true });
  return section;
}

function openAddress() {
  for (const key of Object.keys(state)) delete state[key];
  Object.assign(state, Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
  draw();
  const section = [...main.querySelectorAll("section")].find(({ id }) => id === state.at);
  if (section) goTo(section.id);
}

function dataIn(source) {
  return JSON.parse(source.getElementById("data").textContent);
}

function heading({ summary, badge: label, tone, caveats, live, answer, read = [] }) {
  return html(
    "header", {},
    html("p", { class: "masthead" }, badge(label, tone), html("span", {}, "otel-causal"), live && freshness()),
    html("h1", {}, summary),
    answer && html("p", { id: "answer" }, answer),
    read.map((text) => note(text)),
    caveats.length > 0 && html("ul", { class: "caveats" }, caveats.map((text) => html("li", {}, text))),
  );
}

function freshness() {
  const at = `${timeOfDay(page.at)} UTC`;
  const [tone, told] = page.isStale ? ["problem", `No answer from the server since ${at}`]
    : page.isPaused ? ["warning", "Paused while text is selected"]
      : [null, `Live, updated ${at}`];
  return html("span", { id: "freshness", class: tone }, told);
}

function sectionWidth() {
  const probe = main.appendChild(html("section", {}, html("div")));
  const width = probe.firstChild.clientWidth;
  probe.remove();
  return Math.max(width, NARROWEST); // a hidden window has no width
}

function draw() {
  const keyed = () => [...main.querySelectorAll("[data-key]")];
  const scrolled = new Map(keyed().map((node) => [node.dataset.key, [node.scrollLeft, node.scrollTop]]));
  const focused = document.activeElement?.dataset.key, top = scrollY;
  const within = document.activeElement?.closest("section")?.id;
  Object.assign(page, { width: sectionWidth(), isPaused: false });
  const parts = [heading(page.data), views.map((view) => view(page.data, page.width))];
  main.replaceChildren(...parts.flat(Infinity).filter(isShown));
  document.title = `${page.data.summary} · otel-causal`;
  for (const node of keyed()) {
    const [left, down] = scrolled.get(node.dataset.key) ?? [0, 0];
    if (left || down) node.scrollTo(left, down);
    if (node.dataset.key === focused) node.focus({ preventScroll: true });
  }
  if (within && document.activeElement === document.body) focusOn(within); // what had it is gone
  scrollTo(scrollX, top);
}

// Fetch rather than reload, so that a server's restart does not strand the tab on an error page.
async function refresh() {
  const shown = page.data.badge;
  try {
    const signal = AbortSignal.timeout(REFRESH_MS);
    const reply = await fetch(location.href, { cache: "no-store", signal });
    const data = dataIn(new DOMParser().parseFromString(await reply.text(), "text/html"));
    Object.assign(page, { data, at: Date.now(), isStale: false });
  } catch {
    page.isStale = true;
  }
  setTimeout(refresh, REFRESH_MS);
  // A redraw would drop the text that the reader is about to copy, but a new finding matters more.
  page.isPaused = hasSelection() && page.data.badge === shown;
  if (page.isPaused) document.getElementById("freshness").replaceWith(freshness());
  else draw();
}

// What the focus has selected does not count, since a redraw selects it again.
function hasSelection() {
  return !getSelection().isCollapsed && !document.activeElement?.matches("code, input");
}

function start() {
  openAddress();
  addEventListener("hashchange", openAddress);
  addEventListener("resize", () => sectionWidth() !== page.width && draw());
  // Not in the midst of a click, which the redraw would swallow.
  for (const type of ["click", "keyup"]) {
    addEventListener(type, () => setTimeout(() => page.isPaused && !hasSelection() && draw()));
  }
  if (page.data.live) setTimeout(refresh, REFRESH_MS);
}
