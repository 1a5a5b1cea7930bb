// Draws the figures of portfolio/reporting/plot_data.py: panels that share one time axis.
"use strict";

const DAY_MS = 86400000;
const PRINT_WIDTH = 890; // the text width of A4 and of Letter, at the zoom with which style.css prints

// Plotly interprets some HTML in its labels, and names must stay text.
const escapeText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

// Plotly shifts a numeric time by the browser's UTC offset, but draws a string with no zone as written.
function toLocalTime(figure, seconds) {
  return new Date(Date.parse(`${figure.origin}Z`) + 1000 * seconds).toISOString().slice(0, 19);
}

function buildTraces(figure, panel) {
  const toLocalTimes = (times) => times.map((seconds) => toLocalTime(figure, seconds));
  const bands = panel.band.map(({ times, low, high }) => ({
    x: toLocalTimes([...times, ...times.toReversed()]),
    y: [...low, ...high.toReversed()],
    mode: "lines",
    line: { width: 0 },
    hoverinfo: "skip",
    fill: "toself",
    fillcolor: "rgba(11, 92, 173, .16)",
  }));
  const lines = panel.lines.map(({ name, times, values, style }) => ({
    x: toLocalTimes(times ?? figure.times),
    y: values,
    mode: "lines",
    name: escapeText(name),
    line: {
      color: style.colour,
      width: style.width,
      dash: style.dash ? style.dash.replaceAll(" ", "px,") + "px" : "solid",
    },
  }));
  return [...bands, ...lines.reverse()];
}

function buildLayout(figure, panel) {
  const fullHeight = { yref: "paper", y0: 0, y1: 1, layer: "below" };
  const shapes = figure.shaded.map((interval) => {
    const [x0, x1] = interval.map((seconds) => toLocalTime(figure, seconds));
    return { ...fullHeight, type: "rect", x0, x1, fillcolor: "rgba(185, 45, 28, .09)", line: { width: 0 } };
  });
  const annotations = [];
  if (figure.onset !== null) {
    const x = toLocalTime(figure, figure.onset);
    shapes.push({ ...fullHeight, type: "line", x0: x, x1: x, line: { color: "#b92d1c", width: 1.5 } });
    const label = { text: "Onset", font: { color: "#b92d1c" }, showarrow: false, yanchor: "bottom" };
    if (panel === figure.panels[0]) annotations.push({ ...label, x, y: 1, yref: "paper" });
  }
  const grid = { gridcolor: "#e9edf1", zeroline: false };
  const onOff = { range: [-0.15, 1.15], tickvals: [0, 1], ticktext: ["Off", "On"] };
  return {
    height: panel.height,
    margin: { l: 44, r: 24, t: annotations.length ? 20 : 6, b: 38 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#55626f" },
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { namelength: -1 },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: {
      ...grid,
      type: "date",
      range: figure.range.map((seconds) => toLocalTime(figure, seconds)),
      hoverformat: "%a %-d %b, %H:%M",
      tickangle: 0,
      tickformatstops: [
        { dtickrange: [null, DAY_MS - 1], value: "%H:%M\n%a %-d %b" },
        { dtickrange: [DAY_MS, null], value: "%a\n%-d %b" },
      ],
    },
    yaxis: { ...grid, fixedrange: true, range: panel.range, ticklabelstandoff: 4, ...(panel.is_state ? onOff : {}) },
    shapes,
    annotations,
  };
}

function drawFigure(element) {
  const figure = JSON.parse(element.querySelector("script").textContent);
  const plots = [...element.querySelectorAll(".plot")];
  plots.forEach((plot, index) => {
    const panel = figure.panels[index];
    const config = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };
    Plotly.newPlot(plot, buildTraces(figure, panel), buildLayout(figure, panel), config);
    plot.on("plotly_relayout", () => {
      const range = [...plot.layout.xaxis.range];
      for (const other of plots) if (other !== plot) Plotly.update(other, {}, { "xaxis.range": range });
    });
  });
}

// One figure at a time, so that a long report can be read while the rest are drawn.
const pendingFigures = [...document.querySelectorAll("figure.trend")];
(function drawNextFigure() {
  if (pendingFigures.length) drawFigure(pendingFigures.shift());
  if (pendingFigures.length) setTimeout(drawNextFigure);
})();

const resizePlots = (width) => document.querySelectorAll(".plot").forEach((plot) => (
  Plotly.update(plot, {}, { width, autosize: width === null })
));
addEventListener("beforeprint", () => {
  pendingFigures.splice(0).forEach(drawFigure);
  resizePlots(PRINT_WIDTH);
});
addEventListener("afterprint", () => resizePlots(null));
