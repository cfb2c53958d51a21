// A window on a log of any length. It holds a few pages, and fetches more at either edge.
(() => {
  const MOST_PAGES = 6;
  const EDGE_PX = 400;
  const [view, query, found] = ["log", "query", "found"].map((id) => document.getElementById(id));
  let pages = []; // each has start, end, size and element
  let generation = 0; // an answer for an earlier search or jump is dropped
  let isFetching = false;

  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const gapBelow = () => view.scrollHeight - view.scrollTop - view.clientHeight;

  function marked(text) {
    const start = query.value ? text.toLowerCase().indexOf(query.value.toLowerCase()) : -1;
    const end = start + query.value.length;
    return start < 0 ? [text] : [text.slice(0, start), element("mark", { textContent: text.slice(start, end) }), text.slice(end)];
  }

  function row([offset, at, source, text, isWarning]) {
    const line = element("div", { className: source ? "line" : `line ${isWarning ? "warning" : "notice"}` });
    const when = new Date(at * 1000);
    const time = element(query.value ? "button" : "time", { textContent: when.toTimeString().slice(0, 8), title: when.toLocaleString() });
    const body = element("span");
    if (query.value) Object.assign(time, { title: "Show it in its place", onclick: () => showInPlace(offset) });
    body.append(...marked(text));
    line.append(time, element("small", { textContent: source || "trainshed" }), body);
    return line;
  }

  async function fetchPage(where) {
    const asked = generation;
    const response = await fetch(`${view.dataset.source}?${new URLSearchParams({ q: query.value, ...where })}`);
    const page = await response.json();
    if (asked !== generation) return null;
    page.element = element("div");
    page.element.append(...page.lines.map(row));
    return page;
  }

  function count() {
    const lines = view.querySelectorAll(".line").length;
    const isAll = pages[0].start === 0 && pages.at(-1).end === pages.at(-1).size;
    found.textContent = query.value ? `${lines.toLocaleString()}${isAll ? "" : "+"} matching ${lines === 1 ? "line" : "lines"}` : "";
  }

  async function jump(where) {
    generation++;
    const page = await fetchPage(where);
    if (!page) return;
    pages = [page];
    view.replaceChildren(page.element);
    view.scrollTop = "after" in where ? 0 : view.scrollHeight;
    count();
  }

  async function extend(upwards) {
    if (isFetching || !pages.length) return;
    isFetching = true;
    const page = await fetchPage(upwards ? { before: pages[0].start } : { after: pages.at(-1).end }).finally(() => (isFetching = false));
    if (!page || page.start === page.end) return;
    const wasFollowing = !upwards && gapBelow() < 8 && pages.at(-1).end === pages.at(-1).size;
    const anchor = pages.at(upwards ? 0 : -1).element;
    const top = anchor.getBoundingClientRect().top;
    pages = upwards ? [page, ...pages] : [...pages, page];
    view[upwards ? "prepend" : "append"](page.element);
    while (pages.length > 2 && view.querySelectorAll(".line").length > MOST_PAGES * 500) {
      (upwards ? pages.pop() : pages.shift()).element.remove();
    }
    view.scrollTop = wasFollowing ? view.scrollHeight : view.scrollTop + anchor.getBoundingClientRect().top - top;
    count();
    if (wasFollowing && page.end < page.size) jump({}); // the job prints faster than anyone reads
  }

  async function showInPlace(offset) {
    query.value = "";
    await jump({ after: offset });
    const line = view.querySelector(".line");
    line?.classList.add("sought");
    await extend(true);
    line?.scrollIntoView({ block: "center" });
  }

  view.addEventListener("scroll", () => {
    if (view.scrollTop < EDGE_PX && pages[0]?.start > 0) extend(true);
    else if (gapBelow() < EDGE_PX && pages.at(-1)?.end < pages.at(-1)?.size) extend(false);
  });
  let typing;
  query.addEventListener("input", () => {
    generation++;
    pages = [];
    clearTimeout(typing);
    typing = setTimeout(jump, 150, {});
  });
  document.getElementById("start").addEventListener("click", () => jump({ after: 0 }));
  document.getElementById("end").addEventListener("click", () => jump({}));
  document.addEventListener("tick", () => gapBelow() < EDGE_PX && extend(false));
  jump({});
})();
