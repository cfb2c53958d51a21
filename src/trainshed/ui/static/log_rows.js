// Makes the log's rows from the lines that the server gives.
const COLOURS = 8;

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// The rank in a source such as "algo-2:3", or null for a server's, a host's or Trainshed's own.
export function rankOf(source) {
  const digits = source.match(/:(\d+)$/)?.[1];
  return digits === undefined ? null : Number(digits);
}

// A text as nodes, with each occurrence of the query marked.
function marked(text, query) {
  if (!query) return [text];
  const literal = query.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const parts = text.split(new RegExp(`(${literal})`, "iu"));
  return parts.map((part, index) => (index % 2 ? element("mark", { textContent: part }) : part));
}

// A line's time. That of a match is a button, so that the keyboard can reach it.
function timeCell(at, isMatch) {
  const moment = new Date(at * 1000);
  const textContent = at ? moment.toTimeString().slice(0, "00:00:00".length) : "--:--:--";
  if (isMatch) return element("button", { textContent, title: "Show this line in its place" });
  return element("time", { textContent, title: at ? moment.toLocaleString() : "" });
}

function row([offset, number, at, source, text, isWarning, isOpen], query) {
  const line = element("div", { className: "line" });
  Object.assign(line.dataset, { offset, place: `${offset}-${number}`, source });
  line.classList.toggle("notice", !source && !isWarning);
  line.classList.toggle("warning", isWarning);
  line.classList.toggle("open", isOpen);
  line.classList.toggle("match", query !== "");
  const rank = rankOf(source);
  if (rank !== null) line.style.setProperty("--rank-colour", `var(--series-${(rank % COLOURS) + 1})`);
  const body = element("span");
  body.append(...marked(text, query));
  line.append(timeCell(at, query !== ""), element("small", { textContent: source || "trainshed" }), body);
  return line;
}

export function rows(lines, query) {
  const fragment = new DocumentFragment();
  let previousLabel;
  for (const line of lines) {
    const made = fragment.appendChild(row(line, query));
    const label = made.children[0].textContent + made.dataset.source;
    made.classList.toggle("continued", !query && !made.matches(".open") && label === previousLabel);
    previousLabel = label;
  }
  return fragment;
}
