// Draws a tuning's plots, from the address in [data-plots]. A click on a trial's point opens that trial.
const HEIGHT_PX = 220;
const MANY_POINTS = 200;
const LONGEST_LABEL = 16;
const MOST_TICKS = 12;
const LOG_TICKS = 4;

const container = document.querySelector("[data-plots]");
let data = ""; // the plots as the server last gave them
let drawn = ""; // the theme and the data on the screen
let drawing = Promise.resolve();
let isQueued = false;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads markup in texts, and %{...} in what it shows on hovering.
const asText = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const shortened = (text) => (text.length > LONGEST_LABEL ? `${text.slice(0, LONGEST_LABEL - 1)}…` : text);

function markers(name, points, marker) {
  return {
    name,
    mode: "markers",
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    customdata: points.map((point) => point.trial),
    text: points.map((point) => asText(`${point.trial}\n${point.label}`).replaceAll("\n", "<br>")),
    hovertemplate: "%{text}<extra></extra>",
    marker,
    cliponaxis: false,
  };
}

function traces(plot) {
  const size = plot.points.length > MANY_POINTS ? 4 : 8;
  const trials = markers("trials", plot.points, { color: colour("series-1"), size, opacity: 0.65 });
  const outline = { color: colour("card"), width: 1 };
  const bestPoints = plot.points.filter((point) => point.is_best);
  const best = markers("best", bestPoints, { color: colour("good"), size: 12, symbol: "diamond", line: outline });
  const bestSoFar = {
    name: "best so far",
    mode: "lines",
    x: plot.line.map(([x]) => x),
    y: plot.line.map(([, y]) => y),
    line: { color: colour("good"), width: 2, shape: "hv" },
    hoverinfo: "skip",
  };
  return [trials, bestSoFar, best];
}

// The values of a list stand at 0, 1, 2 and so on, since Plotly would take "1" and 1 for the same.
function categoryAxis(labels) {
  const stride = Math.ceil(labels.length / MOST_TICKS);
  const places = [...labels.keys()].filter((place) => place % stride === 0);
  return {
    tickvals: places,
    ticktext: places.map((place) => asText(shortened(labels[place]))),
    range: [-0.5, labels.length - 0.5],
  };
}

// Plotly's own ticks between the powers of ten would run into each other.
function logAxis(values) {
  const powers = Math.log10(Math.max(...values) / Math.min(...values));
  const ticks = powers >= 2 ? { dtick: Math.ceil(powers / LOG_TICKS) } : { nticks: LOG_TICKS };
  return { type: "log", tickformat: "~g", ...ticks };
}

function numberAxis(axis, values) {
  if (axis.scale === "log") return logAxis(values);
  return { type: "linear", dtick: axis.tick_step };
}

function layout(plot) {
  const common = { gridcolor: colour("line"), zeroline: false, automargin: true, exponentformat: "e" };
  const x = plot.x.labels ? categoryAxis(plot.x.labels) : numberAxis(plot.x, plot.points.map((point) => point.x));
  const y = numberAxis(plot.y, plot.points.map((point) => point.y));
  return {
    height: HEIGHT_PX,
    margin: { l: 8, r: 12, t: 12, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("dim"), family: "system-ui, sans-serif", size: 11 },
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") }, align: "left" },
    showlegend: false,
    xaxis: { ...common, ...x, showgrid: false, title: { text: asText(plot.x.title), standoff: 6 } },
    yaxis: { ...common, ...y, title: { text: asText(plot.y.title), standoff: 6 } },
    uirevision: "kept", // so that a zoom outlives new points
  };
}

function openTrial({ points }) {
  location.href = `/jobs/${encodeURIComponent(points[0].customdata)}`;
}

function addFigure() {
  container.append(document.getElementById("plot").content.firstElementChild.cloneNode(true));
}

async function drawPlot(plot, figure) {
  figure.querySelector("figcaption span").textContent = plot.title;
  figure.querySelector("figcaption small").textContent = plot.note;
  const canvas = figure.lastElementChild;
  const isNew = !canvas.data;
  await Plotly.react(canvas, traces(plot), layout(plot), { displayModeBar: false, responsive: true });
  if (isNew) canvas.on("plotly_click", openTrial);
}

async function draw() {
  isQueued = false;
  const response = await fetch(container.dataset.plots).catch(() => null);
  if (response?.ok) data = await response.text();
  const wanted = document.documentElement.dataset.theme + data;
  if (!data || wanted === drawn) return;
  const plots = JSON.parse(data);
  if (!plots.length) container.replaceChildren();
  while (container.children.length < plots.length) addFigure(); // all at first, since they share the width
  for (const [index, plot] of plots.entries()) await drawPlot(plot, container.children[index]);
  drawn = wanted;
}

// One drawing at a time. If the server gives no answer, live.js says why, and the next tick tries again.
function redraw() {
  if (isQueued) return;
  isQueued = true;
  drawing = drawing.then(draw).catch(console.error);
}

document.addEventListener("tick", redraw);
document.addEventListener("theme", redraw);
redraw();
