// Draws each [data-charts] from its address, or from the JSON inside it.
(() => {
  const COLOURS = 8;
  const PLOT_HEIGHT_PX = 220;
  const FEW_POINTS = 25; // up to so many, each has a marker
  const MANY_POINTS = 500;
  const MOST_COUNTED = 8; // up to so many values, each has a tick
  const BORDER_LABEL_PX = 18;
  const MARKER_PX = 5;
  const HOVER_NAME_LENGTH = 26;
  const END_RADIUS_PX = 4;
  let library;

  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  // Plotly reads markup in names, and %{...} in what it shows on hovering.
  const asText = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

  function loadLibrary() {
    library ??= window.Plotly ?? new Promise((onload, onerror) => {
      document.head.append(element("script", { src: "/static/plotly.js", onload, onerror }));
    });
    return library;
  }

  const faintCurves = (chart) => chart.curves.filter((curve) => curve.is_faint);
  const colouredCurves = (chart) => chart.curves.filter((curve) => !curve.is_faint);

  // The name of a curve's colour in the style sheet.
  function colourName(chart, curve) {
    if (curve.is_faint) return "dim";
    const index = colouredCurves(chart).indexOf(curve);
    return `series-${(index % COLOURS) + 1}`;
  }

  // A curve's name, without its middle if it would not fit into the chart.
  function hoverName({ name }) {
    const half = HOVER_NAME_LENGTH / 2;
    return name.length > HOVER_NAME_LENGTH ? `${name.slice(0, half)}…${name.slice(-half)}` : name;
  }

  // The name under which the legend lists a curve.
  const legendName = (curve) => (curve.is_faint ? "the other ranks" : curve.name);

  // The sizes of a curve's markers, or null if it needs none. A point between two gaps would not be seen without one.
  function markerSizes({ y, is_faint }) {
    if (y.length < FEW_POINTS && !is_faint) return MARKER_PX;
    const isGap = (index) => (y[index] ?? null) === null;
    const sizes = y.map((_, index) => (!isGap(index) && isGap(index - 1) && isGap(index + 1) ? MARKER_PX : 0));
    return sizes.includes(MARKER_PX) ? sizes : null;
  }

  function trace(chart, curve, hiddenNames) {
    const width = curve.x.length > MANY_POINTS ? 1.3 : 2;
    const size = markerSizes(curve);
    return {
      name: asText(curve.name),
      x: curve.x,
      y: curve.y,
      visible: !hiddenNames.has(legendName(curve)),
      mode: size ? "lines+markers" : "lines",
      line: { color: colour(colourName(chart, curve)), width: curve.is_faint ? 1 : width },
      opacity: curve.is_faint ? 0.5 : 1,
      marker: { size, opacity: 1, line: { width: 0 } },
      hovertemplate: `${asText(hoverName(curve))}: %{y:.5~g}<extra></extra>`,
    };
  }

  // A ring around the point that is a job's final value.
  function endMark(chart, curve) {
    const across = { xanchor: curve.x.at(-1), xsizemode: "pixel", x0: -END_RADIUS_PX, x1: END_RADIUS_PX };
    const upright = { yanchor: curve.y.at(-1), ysizemode: "pixel", y0: -END_RADIUS_PX, y1: END_RADIUS_PX };
    const line = { color: colour(colourName(chart, curve)), width: 2 };
    return { type: "circle", ...across, ...upright, line, fillcolor: colour("card") };
  }

  function borderLine({ x }) {
    const line = { color: colour("dim"), width: 1, dash: "dot" };
    return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line };
  }

  function borderLabel({ x, label }) {
    return { text: asText(label), x, yref: "paper", y: 1, yanchor: "bottom", showarrow: false };
  }

  function layout(chart, hiddenNames) {
    const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true };
    const isCounted = chart.unit === null && chart.curves.every((curve) => !(curve.x.at(-1) > MOST_COUNTED));
    const borders = chart.borders ?? [];
    const visible = chart.curves.filter((curve) => !hiddenNames.has(curve.name));
    const finals = visible.filter((curve) => curve.is_final && curve.y.at(-1) !== null);
    return {
      height: PLOT_HEIGHT_PX,
      margin: { l: 8, r: 8, t: borders.length ? BORDER_LABEL_PX : 8, b: 8 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { color: colour("dim"), family: "system-ui, sans-serif", size: 11 },
      hovermode: faintCurves(chart).length ? "closest" : "x unified",
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
      showlegend: false, // Plotly's own takes its room from the plot, and cuts long names off
      xaxis: { ...axis, showgrid: false, title: { text: chart.x_title, standoff: 6 }, dtick: isCounted ? 1 : undefined },
      yaxis: { ...axis, ticklabelstandoff: 4, rangemode: chart.unit === null ? "normal" : "tozero" },
      shapes: [...borders.map(borderLine), ...finals.map((curve) => endMark(chart, curve))],
      annotations: borders.slice(-1).map(borderLabel), // more might overlap
      uirevision: "kept", // so a zoom outlives new points
    };
  }

  // A button that names some curves, and hides or shows them.
  function legendButton(figure, name, colourOfCurves) {
    const swatch = element("i");
    swatch.style.background = `var(--${colourOfCurves})`;
    const button = element("button", { type: "button", className: "quiet", title: "Hide or show" });
    button.append(swatch, name);
    button.ariaPressed = !figure.hiddenNames.has(name);
    button.addEventListener("click", () => {
      const wasHidden = figure.hiddenNames.delete(name);
      if (!wasHidden) figure.hiddenNames.add(name);
      button.ariaPressed = wasHidden;
      plot(figure);
    });
    return button;
  }

  function updateLegend(figure) {
    const { chart } = figure;
    const legend = figure.querySelector(".legend");
    const listed = chart.curves.length > 1 ? [...colouredCurves(chart), ...faintCurves(chart)] : [];
    const entries = [...new Map(listed.map((curve) => [legendName(curve), colourName(chart, curve)]))];
    if (legend.shown === JSON.stringify(entries)) return; // so that its buttons keep the keyboard's focus
    legend.shown = JSON.stringify(entries);
    legend.replaceChildren(...entries.map((entry) => legendButton(figure, ...entry)));
  }

  function figureFor(container, chart) {
    let figure = [...container.querySelectorAll("figure")].find((known) => known.chart.title === chart.title);
    if (!figure) {
      const caption = element("figcaption");
      caption.append(chart.title, " ", element("small"));
      figure = element("figure", { className: "card", hiddenNames: new Set() });
      figure.append(caption, element("div", { className: "plot" }), element("div", { className: "legend" }));
      container.append(figure);
    }
    figure.chart = chart;
    const note = figure.querySelector("small");
    const text = chart.note ?? chart.unit ?? "";
    if (note.textContent !== text) note.textContent = text;
    updateLegend(figure);
    return figure;
  }

  function plot(figure) {
    const { chart, hiddenNames } = figure;
    // Plotly draws later traces over earlier ones.
    const traces = [...faintCurves(chart), ...colouredCurves(chart)].map((curve) => trace(chart, curve, hiddenNames));
    const options = { displayModeBar: false, responsive: true };
    return Plotly.react(figure.querySelector(".plot"), traces, layout(chart, hiddenNames), options);
  }

  // A container's charts. There are none while the server gives no answer, and live.js says why.
  async function chartsOf(container) {
    const address = container.dataset.charts;
    if (!address) return JSON.parse(container.firstElementChild.text);
    const response = await fetch(address).catch(() => null);
    return response?.ok ? response.json() : [];
  }

  async function draw(container) {
    if (container.ariaBusy === "true") {
      container.isStale = true;
      return;
    }
    container.ariaBusy = "true";
    try {
      const figures = (await chartsOf(container)).map((chart) => figureFor(container, chart));
      if (figures.length) await loadLibrary();
      for (const figure of figures) await plot(figure);
    } finally {
      container.ariaBusy = "false";
    }
    if (container.isStale) {
      container.isStale = false;
      draw(container);
    }
  }

  const drawAll = () => document.querySelectorAll("[data-charts]").forEach(draw);
  document.addEventListener("tick", drawAll);
  document.addEventListener("theme", drawAll);
  drawAll();
})();
