// Keeps each [data-live] up to date from the page's own address, and says why when it cannot.
//
// It tells other scripts of two events: "refresh" after each update, and "tick" when their data may have changed.
import { morph } from "./morph.js";

const RUNNING_PERIOD_MS = 2000;
const ENDED_PERIOD_MS = 10_000; // what has ended can still be resumed or removed
const PATIENCE_MS = 30_000;
const PAUSE_PER_WORK = 5; // so that a slow page does not keep the server busy
const NO_ANSWER = "The server does not answer. This page goes on as soon as it does.";
const NEW_TOKEN = "The server was restarted with a new token. Open the address that it has printed.";

const notice = document.getElementById("trouble");
const liveParts = () => [...document.querySelectorAll("[data-live]")];
const endMark = () => document.querySelector("[data-ended]")?.dataset.ended;
const hasEnded = () => endMark() !== undefined;
const runOf = (page) => page.querySelector("[data-run]")?.dataset.run;
let latestTurn = 0;
let timer;
let endShown = endMark();

// The page as the server has it now, or else a sentence on what is wrong.
async function fetchPage() {
  let response, text;
  try {
    response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(PATIENCE_MS) });
    text = await response.text();
  } catch {
    return { trouble: NO_ANSWER };
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.ok) return { page };
  if (response.status === 401) return { trouble: NEW_TOKEN };
  if (response.status === 404 && notice.dataset.removed) return { trouble: notice.dataset.removed };
  const message = page.getElementById("error")?.textContent ?? `${response.status} ${response.statusText}`;
  return { trouble: `The server cannot update this page: ${message}` };
}

function showTrouble(trouble = "") {
  if (notice.textContent !== trouble) notice.textContent = trouble;
  document.body.classList.toggle("stale", trouble !== "");
}

// Updates the live parts, and returns whether the server gave them.
async function refresh() {
  const turn = ++latestTurn;
  const { page, trouble } = await fetchPage();
  if (turn !== latestTurn) return false; // the address has changed meanwhile
  showTrouble(trouble);
  if (trouble) return false;
  if (runOf(page) !== runOf(document)) {
    location.reload(); // another run has taken this name, with a log and charts of its own
    return false;
  }
  for (const part of liveParts()) {
    const wanted = page.getElementById(part.id);
    if (wanted) morph(part, wanted);
  }
  document.dispatchEvent(new Event("refresh"));
  return true;
}

// Whether the run goes on, or has ended anew since the last tick.
function hasNews() {
  const earlierEnd = endShown;
  endShown = endMark();
  return !hasEnded() || endShown !== earlierEnd;
}

async function stayLive() {
  const began = performance.now();
  const isUpdated = !document.hidden && (await refresh());
  if (isUpdated && hasNews()) document.dispatchEvent(new Event("tick"));
  scheduleRefresh(performance.now() - began);
}

function scheduleRefresh(workMs) {
  const period = hasEnded() ? ENDED_PERIOD_MS : RUNNING_PERIOD_MS;
  const pause = Math.min(PAUSE_PER_WORK * workMs, PATIENCE_MS);
  clearTimeout(timer);
  timer = setTimeout(stayLive, Math.max(period, pause));
}

// Shows another address of this same view, without loading it anew.
function goInPlace(address) {
  history.replaceState(null, "", address);
  refresh();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  goInPlace(link.href);
});

document.getElementById("filter")?.addEventListener("input", ({ currentTarget }) => {
  goInPlace(`/?${new URLSearchParams(new FormData(currentTarget))}`);
});

if (liveParts().length) {
  document.addEventListener("visibilitychange", stayLive); // a hidden tab is not updated, so it catches up at once
  scheduleRefresh(0);
}
