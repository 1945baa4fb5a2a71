"use strict";
// The heatmap of distances between samples, with their dendrogram and a strip of their labels.

const NAME_HEIGHT = 11; // pixels
const heatmapHeight = () => (isNarrow() ? 440 : data.distances.names.length > 12 ? 820 : 580);

// An axis has names only while they do not overlap, so a large study's appear once it is zoomed.
function namesFit([from, to]) {
  return Math.abs(to - from) * NAME_HEIGHT <= Math.min(0.72 * heatmapHeight(), 0.55 * byId("distances").clientWidth);
}

function nameVisibleSamples() {
  const { xaxis, yaxis } = byId("distances").layout;
  const [x, y] = [xaxis, yaxis].map(({ range }) => namesFit(range));
  if (x === xaxis.showticklabels && y === yaxis.showticklabels) return;
  Plotly.relayout("distances", { "xaxis.showticklabels": x, "yaxis.showticklabels": y });
}

async function drawDistances() {
  const { names, shortNames, matrix, positions, heights, label } = data.distances;
  const shown = shortNames.map(plain);
  const farthest = largest(matrix.flat());
  const nearest = matrix.flat().reduce((least, value) => (value > 0 ? Math.min(least, value) : least), farthest);
  const colorbar = { title: { text: "Distance", side: "right" }, thickness: 10, len: 0.3, y: 0, yanchor: "bottom", outlinewidth: 0 };
  const heatmap = {
    type: "heatmap",
    z: matrix,
    text: shown.map((first) => shown.map((second) => `${first}<br>${second}`)),
    hovertemplate: "%{text}<br>distance %{z}<extra></extra>",
    colorscale: BLUES,
    reversescale: true,
    // Starting at 0 would use up half of the colours, and at the nearest pair would make it look like a copy.
    zmin: Math.max(0, nearest - 0.2 * (farthest - nearest || farthest)),
    zmax: farthest,
    colorbar,
    showscale: !isNarrow(),
  };
  const path = (links) => links.flatMap((link) => [...link, null]);
  const tree = { x: path(positions), y: path(heights), yaxis: "y3", mode: "lines", line: { color: INK, width: 1 }, hoverinfo: "skip", showlegend: false };
  const strip = label.levels.map((level, code) => {
    const x = range(names.length).filter((leaf) => label.codes[leaf] === code);
    const hovertext = x.map((leaf) => `${wrapped(names[leaf])}<br>${wrapped(level.name)}`);
    const marker = { color: level.color, line: { width: 0 } };
    return { type: "bar", x, y: x.map(() => 1), width: 1, yaxis: "y2", name: plain(level.label), marker, hovertext, hoverinfo: "text" };
  });
  const whole = [-0.5, names.length - 0.5];
  const ticks = { showticklabels: namesFit(whole), tickfont: { size: names.length > 24 || isNarrow() ? 10 : 12 } };
  const plot = await draw("distances", [heatmap, tree, ...strip], {
    ...withLegend("distances", label, heatmapHeight()),
    barmode: "overlay",
    xaxis: labelledAxis(shortNames, { ...ticks, range: whole, tickangle: -90 }),
    yaxis: labelledAxis(shortNames, { ...ticks, range: [whole[1], whole[0]], domain: [0, 0.8] }),
    yaxis2: { domain: [0.805, 0.83], range: [0, 1], visible: false, fixedrange: true },
    yaxis3: { domain: [0.835, 1], rangemode: "nonnegative", visible: false, fixedrange: true },
  });
  plot.removeListener("plotly_relayout", nameVisibleSamples);
  plot.on("plotly_relayout", nameVisibleSamples);
}
