// A window on a log of any length. It holds a few thousand rows, and fetches more at either edge.
//
// The page's address says what is shown: `q` is the search, `host` or `rank` the filter, and `line` the marked line.
import { rankOf, rows } from "./log_rows.js";

const KEPT_ROWS = 2500;
const EDGE_PX = 400;
const BOTTOM_PX = 8;
const TYPING_PAUSE_MS = 150;

const [view, query, source, found] = ["log", "query", "source", "found"].map((id) => document.getElementById(id));
let shown = null; // the bytes of the log that the rows cover: start, end and size. Null until a page has come
let requests = new AbortController(); // those of the present search, filter and place
let isFetching = false;
let mayHaveGrown = false;
let hasFailed = false;
let typing;

const parameter = (name) => new URLSearchParams(location.search).get(name) ?? "";
const offsetOf = (row) => Number(row.dataset.offset);
const gapBelow = () => view.scrollHeight - view.scrollTop - view.clientHeight;

async function fetchPage(where) {
  const selection = { q: parameter("q"), host: parameter("host"), rank: parameter("rank") };
  const parameters = new URLSearchParams({ ...selection, ...where });
  const { signal } = requests;
  const response = await fetch(`${view.dataset.source}?${parameters}`, { signal });
  if (!response.ok) throw new Error(response.statusText);
  const page = await response.json();
  signal.throwIfAborted();
  for (const [, , , lineSource] of page.lines) offerRank(rankOf(lineSource));
  return page;
}

// Adds a rank to the filter's choices. A cluster settles how many a job has only after it was submitted.
function offerRank(rank) {
  const group = document.getElementById("ranks");
  if (rank === null || group.querySelector(`[value="rank=${rank}"]`)) return;
  const next = [...group.children].find((option) => Number(option.value.split("=")[1]) > rank);
  group.insertBefore(new Option(`rank ${rank}`, `rank=${rank}`), next ?? null);
  source.hidden = false;
}

function status() {
  if (hasFailed) return "The log cannot be loaded";
  if (!shown) return "";
  const count = view.childElementCount;
  const isWhole = shown.start === 0 && shown.end === shown.size;
  if (!parameter("q") && count) return "";
  if (!parameter("q")) return isWhole ? "No lines" : "Looking for lines…";
  const matches = `${count.toLocaleString()} matching ${count === 1 ? "line" : "lines"}`;
  const percent = Math.floor((100 * (shown.end - shown.start)) / shown.size);
  return isWhole ? matches : `${matches} in ${percent || "under 1"}% of the log`;
}

// Runs one piece of work that fetches, and then fetches on for as long as an edge is in sight.
async function whileFetching(work) {
  const { signal } = requests;
  isFetching = true;
  try {
    await work();
    hasFailed = false;
  } catch {
    if (signal.aborted) return;
    hasFailed = true; // live.js says why, and its next refresh tries again
  }
  isFetching = false;
  found.textContent = status();
  if (!hasFailed) fillEdges();
}

function fillEdges() {
  if (isFetching || !shown) return;
  if (view.scrollTop < EDGE_PX && shown.start > 0) whileFetching(extendUp);
  else if (gapBelow() < EDGE_PX && (mayHaveGrown || shown.end < shown.size)) whileFetching(extendDown);
}

// Changes the rows, and keeps those in sight where they are.
function keepingPlace(change) {
  const anchor = [...view.children].find((row) => row.offsetTop >= view.scrollTop && !row.matches(".open"));
  const distance = anchor && anchor.offsetTop - view.scrollTop;
  change();
  view.scrollTop = anchor ? anchor.offsetTop - distance : view.scrollHeight;
}

function removeRows(isRemoved) {
  for (const row of [...view.children].filter(isRemoved)) row.remove();
}

async function extendUp() {
  const page = await fetchPage({ before: shown.start });
  keepingPlace(() => {
    const startsEntry = (row) => offsetOf(row) !== offsetOf(row.previousSibling);
    const firstSpare = [...view.children].slice(KEPT_ROWS).find(startsEntry);
    if (firstSpare) {
      shown.end = offsetOf(firstSpare);
      removeRows((row) => offsetOf(row) >= shown.end);
    }
    view.prepend(rows(page.lines, parameter("q")));
  });
  shown.start = page.start;
}

async function extendDown() {
  mayHaveGrown = false;
  const page = await fetchPage({ after: shown.end });
  const isFollowing = gapBelow() < BOTTOM_PX && shown.end === shown.size;
  const hasFallenBehind = isFollowing && page.end < page.size && !parameter("q");
  if (hasFallenBehind) return showPage({}); // the job prints faster than anyone reads
  keepingPlace(() => {
    if (view.childElementCount > KEPT_ROWS) {
      shown.start = offsetOf(view.children[view.childElementCount - KEPT_ROWS]);
      removeRows((row) => offsetOf(row) < shown.start);
    }
    removeRows((row) => row.matches(".open") && page.outdated.includes(offsetOf(row)));
    view.append(rows(page.lines, parameter("q")));
    sortOpenRows();
  });
  Object.assign(shown, { end: page.end, size: page.size });
  if (isFollowing) view.scrollTop = view.scrollHeight;
}

// Orders the open rows at the end by their sources, so that the ranks' progress bars do not swap places.
function sortOpenRows() {
  const open = [];
  for (let row = view.lastElementChild; row?.matches(".open"); row = row.previousElementSibling) open.push(row);
  open.sort((one, other) => one.dataset.source.localeCompare(other.dataset.source, "en", { numeric: true }));
  if (open.length > 1) view.append(...open);
}

async function showPage(where) {
  const { lines, start, end, size } = await fetchPage(where);
  shown = { start, end, size };
  view.replaceChildren(rows(lines, parameter("q")));
  sortOpenRows();
  view.scrollTop = "after" in where ? 0 : view.scrollHeight;
}

async function showLine(place) {
  const [offset] = place.split("-");
  await showPage({ after: offset });
  // A line that was still open has moved on since. The first row is then what came next.
  const row = view.querySelector(`[data-place="${place}"]`);
  row?.classList.add("sought");
  const centre = row ?? view.firstElementChild;
  await extendUp();
  if (centre) view.scrollTop = centre.offsetTop - Math.max(0, view.clientHeight - centre.offsetHeight) / 2;
}

// Drops whatever is being fetched, and shows what the address asks for: its line, or else the log from `where`.
function load(where = {}) {
  clearTimeout(typing);
  requests.abort();
  requests = new AbortController();
  shown = null;
  const place = parameter("line");
  whileFetching(() => (/^\d+-\d+$/.test(place) ? showLine(place) : showPage(where)));
}

// The address for what the controls now say.
function address(line = "") {
  const parameters = new URLSearchParams(source.value);
  if (query.value) parameters.set("q", query.value);
  if (line) parameters.set("line", line);
  return parameters.size ? `?${parameters}` : location.pathname;
}

function applyControls(where) {
  history.replaceState(null, "", address());
  load(where);
}

function applyAddress() {
  query.value = parameter("q");
  source.value = "";
  if (parameter("host")) source.value = `host=${parameter("host")}`;
  if (parameter("rank")) {
    offerRank(Number(parameter("rank")));
    source.value = `rank=${Number(parameter("rank"))}`;
  }
  load();
}

// The log's end stays in sight when something above the view takes some of its room.
let viewHeight = view.clientHeight;
new ResizeObserver(() => {
  const lostPx = viewHeight - view.clientHeight;
  viewHeight = view.clientHeight;
  if (gapBelow() < lostPx + BOTTOM_PX) view.scrollTop = view.scrollHeight;
}).observe(view);

view.addEventListener("click", ({ target }) => {
  const row = target.closest(".match");
  const isSelectingText = !getSelection().isCollapsed && !target.matches("button");
  if (!row || isSelectingText) return;
  query.value = "";
  history.pushState(null, "", address(row.dataset.place)); // so that Back returns to the matches
  view.focus({ preventScroll: true });
  load();
});
query.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(applyControls, TYPING_PAUSE_MS, {});
});
source.addEventListener("change", () => applyControls({}));
document.getElementById("start").addEventListener("click", () => applyControls({ after: 0 }));
document.getElementById("end").addEventListener("click", () => applyControls({}));
view.addEventListener("scroll", fillEdges);
window.addEventListener("popstate", applyAddress);
document.addEventListener("tick", () => {
  mayHaveGrown = true;
  fillEdges();
});
document.addEventListener("refresh", () => {
  if (!hasFailed || isFetching) return;
  mayHaveGrown = true;
  if (shown) fillEdges();
  else load();
});
applyAddress();
