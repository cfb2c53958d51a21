// Draws each [data-charts] from its address, or from the JSON inside it.
(() => {
  const COLOURS = 8;
  let library;

  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  // Plotly reads markup in names, and %{...} in what it shows on hovering.
  const asText = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

  function loadLibrary() {
    library ??= window.Plotly ?? new Promise((onload, onerror) => {
      document.head.append(Object.assign(document.createElement("script"), { src: "/static/plotly.js", onload, onerror }));
    });
    return library;
  }

  function trace(curve, index) {
    return {
      ...curve,
      name: asText(curve.name),
      mode: curve.x.length < 25 ? "lines+markers" : "lines",
      line: { color: colour(`series-${(index % COLOURS) + 1}`), width: curve.x.length > 500 ? 1 : 2 },
      marker: { size: 5 },
      hovertemplate: "%{y:.5~g}",
    };
  }

  function layout(chart) {
    const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true };
    const isCounted = chart.unit === null && chart.curves.every((curve) => curve.x.length < 9);
    return {
      height: 220,
      margin: { l: 8, r: 8, t: 8, b: 8 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { color: colour("dim"), family: "system-ui, sans-serif", size: 11 },
      hovermode: "x unified",
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") }, namelength: 40 },
      showlegend: chart.curves.length > 1,
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
      xaxis: { ...axis, showgrid: false, title: { text: chart.x_title, standoff: 6 }, dtick: isCounted ? 1 : undefined },
      yaxis: { ...axis, rangemode: chart.unit === null ? "normal" : "tozero" },
      uirevision: "kept", // so a zoom outlives new points
    };
  }

  function figureFor(container, chart) {
    let figure = [...container.querySelectorAll("figure")].find((known) => known.dataset.title === chart.title);
    if (!figure) {
      const [caption, unit] = ["figcaption", "small"].map((tag) => document.createElement(tag));
      unit.textContent = chart.unit;
      caption.append(chart.title, " ", unit);
      figure = Object.assign(document.createElement("figure"), { className: "card" });
      figure.dataset.title = chart.title;
      figure.append(caption, document.createElement("div"));
      container.append(figure);
    }
    return figure.lastElementChild;
  }

  async function draw(container) {
    if (container.ariaBusy === "true") return (container.isStale = true);
    container.ariaBusy = "true";
    try {
      const address = container.dataset.charts;
      const charts = address ? await (await fetch(address)).json() : JSON.parse(container.firstElementChild.text);
      const places = charts.map((chart) => figureFor(container, chart));
      if (charts.length) await loadLibrary();
      for (const [index, chart] of charts.entries()) {
        await Plotly.react(places[index], chart.curves.map(trace), layout(chart), { displayModeBar: false, responsive: true });
      }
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
