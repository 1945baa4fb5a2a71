"use strict";
// What all plots share: colours, axes, legends and the call to Plotly.

const INK = "#1f2933", SLATE = "#5b6672", GREY = "#A0A6AD", PALE = "#c6ccd3", GRID = "#eceff2", RED = "#a8321a";
const BLUES = [[0, "#f7fbff"], [0.5, "#7db8da"], [1, "#08407f"]];
const CHARACTER_WIDTH = 7, LEGEND_LINE = 19; // pixels

// Plotly reads strings as HTML, so every user's string that it gets goes through here.
function plain(text) {
  return text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

// Plotly does not break lines itself.
function wrapped(text) {
  const most = isNarrow() ? 32 : 60;
  const lines = text.match(new RegExp(`.{1,${most}}(?=\\s|$)|.{1,${most}}`, "gu")) ?? [];
  return lines.map((line) => plain(line.trim())).join("<br>");
}

function axis(title, more = {}) {
  return { title: { text: title, standoff: 8 }, automargin: true, gridcolor: GRID, zerolinecolor: "#cfd5db", ...more };
}

// Positions with labels, because a category axis merges equal names and reads some as dates.
function labelledAxis(labels, more = {}) {
  const ticks = { tickvals: range(labels.length), ticktext: labels.map(plain) };
  return axis("", { ...ticks, showgrid: false, zeroline: false, ticks: "", ticklabelstandoff: 4, ...more });
}

function legendRows(id, labels) {
  const entryWidth = CHARACTER_WIDTH * largest(labels.map((label) => label.length)) + 50;
  return Math.ceil(labels.length / Math.max(1, Math.floor((byId(id).clientWidth - 70) / entryWidth)));
}

// A legend goes beside the plot if it fits there, else below it. The plot grows, so that none of it scrolls out of sight.
function withLegend(id, column, height) {
  const labels = column.levels.map((level) => level.label);
  const legend = { title: { text: plain(column.label) }, itemsizing: "constant", tracegroupgap: 0, traceorder: "normal" };
  if (byId(id).clientWidth > 700 && LEGEND_LINE * labels.length < height - 150) return { height, legend, showlegend: true };
  const below = { orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom", maxheight: 1 };
  legend.title.side = "top";
  return { height: height + LEGEND_LINE * (legendRows(id, labels) + 2), legend: { ...legend, ...below }, showlegend: true };
}

function draw(id, traces, layout) {
  // Plotly would keep the margin that an earlier legend took.
  if (byId(id).layout?.height !== layout.height) Plotly.purge(id);
  byId(id).style.height = `${layout.height}px`;
  const base = {
    width: byId(id).clientWidth,
    font: { family: getComputedStyle(document.body).fontFamily, size: isNarrow() ? 11 : 12.5, color: INK },
    margin: { l: 44, r: 12, t: 28, b: 44 },
    hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: "white", bordercolor: SLATE, font: { color: INK } },
    showlegend: false,
    // A finger scrolls the page, until the reader picks the zoom button.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  return Plotly.react(id, traces, { ...base, ...layout }, {
    displaylogo: false,
    // Listed one by one: Plotly's default bar has a button that uploads the data.
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
    toImageButtonOptions: { filename: `gpupca_${id}`, scale: 3 },
  });
}
