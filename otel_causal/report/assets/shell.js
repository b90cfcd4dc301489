// The verdict and caveats, the views under them, and the refreshing of a live page.

const REFRESH_MS = 15_000, NARROWEST = 240;
const STATUSES = { ok: "All clear", problem: "Problem found", unknown: "Cannot tell" };

const main = document.querySelector("main");
const views = [];
const page = { data: dataIn(document), at: Date.now(), isStale: false, width: 0 };

// `view(data, width)` returns elements; `width` is the room inside a section, in pixels.
// It runs again after each `choose`, resize and refresh, and keeps what must last in `state`.
function addView(view) {
  views.push(view);
}

function choose(changes) {
  Object.assign(state, changes);
  draw();
}

function dataIn(source) {
  return JSON.parse(source.getElementById("data").textContent);
}

function heading({ summary, status, caveats, live, answer, read = [] }) {
  return html(
    "header", { class: status },
    html("p", { class: "masthead" },
      badge(STATUSES[status], status), html("span", {}, "otel-causal"), live && freshness()),
    html("h1", {}, answer ?? summary),
    answer && note(`In all the traces that were read: ${summary}`),
    read.map((text) => note(text)),
    caveats.length > 0 && html("ul", { class: "caveats" }, caveats.map((text) => html("li", {}, text))),
  );
}

function freshness() {
  const at = `${timeOfDay(page.at)} UTC`;
  return page.isStale
    ? html("span", { id: "freshness", class: "problem" }, `No answer from the server since ${at}`)
    : html("span", { id: "freshness" }, `Live, updated ${at}`);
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
  page.width = sectionWidth();
  const parts = [heading(page.data), views.map((view) => view(page.data, page.width))];
  main.replaceChildren(...parts.flat(Infinity).filter(isShown));
  document.title = `${page.data.summary} · otel-causal`;
  for (const node of keyed()) {
    const [left, down] = scrolled.get(node.dataset.key) ?? [0, 0];
    if (left || down) node.scrollTo(left, down);
    if (node.dataset.key === focused) node.focus({ preventScroll: true });
  }
  scrollTo(scrollX, top);
}

// Fetch rather than reload, so that a server's restart does not strand the tab on an error page.
async function refresh() {
  try {
    const signal = AbortSignal.timeout(REFRESH_MS);
    const reply = await fetch(location.href, { cache: "no-store", signal });
    const data = dataIn(new DOMParser().parseFromString(await reply.text(), "text/html"));
    Object.assign(page, { data, at: Date.now(), isStale: false });
  } catch {
    page.isStale = true;
  }
  setTimeout(refresh, REFRESH_MS);
  // A redraw would drop the text that the reader is about to copy.
  if (!getSelection().toString()) draw();
}

function start() {
  draw();
  addEventListener("resize", () => sectionWidth() !== page.width && draw());
  if (page.data.live) setTimeout(refresh, REFRESH_MS);
}
