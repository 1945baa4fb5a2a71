"use strict";
// Samples as points. A `view` is `data`, or another set of points like it, with the chosen components `x` and `y`
// and the columns `color` and `shape`.

const SVG_POINTS = 5000; // more are slow without WebGL
const SYMBOLS = [
  ...["circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "x"],
  ...["star", "triangle-left", "triangle-right", "pentagon", "hexagon", "diamond-tall"],
];
const useWebGl = allRows.length > SVG_POINTS && Boolean(document.createElement("canvas").getContext("webgl"));

const symbolOf = (code) => SYMBOLS[code % SYMBOLS.length];
const traceType = (rows) => (rows.length > SVG_POINTS && useWebGl ? "scattergl" : "scatter");
const markerSize = (rows) => Math.max(3, Math.min(12, 18 - 4 * Math.log10(rows.length)));

// Steps of the golden ratio spread evenly; every n-th row could miss a group that alternates with others.
function thinned(most) {
  const flagged = new Set(data.flagged.slice(0, most / 10));
  return allRows.filter((row) => (row * 0.6180339887) % 1 < most / allRows.length || flagged.has(row));
}

function sampleNote(rows) {
  if (rows.length === data.total) return "";
  return `The points are a sample of ${count(rows.length)} of the ${count(data.total)} ${data.unit}s; the components and their statistics use all.`;
}

function isFlagged({ columns, statusColumn }, row) {
  return statusColumn !== null && cellValue(columns[statusColumn], row) !== "pass";
}

function findingsOn(view, row) {
  return view.findings.filter((finding) => (finding.rowSet ??= new Set(finding.rows)).has(row));
}

// A sample's labels, then its findings.
function describe(view, row) {
  const columns = new Set([...view.columns.filter((column) => column.inHover), view.color, view.shape ?? view.color]);
  const labels = [...columns].map((column) => `${column.label}: ${cellText(column, row)}`);
  const findings = isFlagged(view, row) ? findingsOn(view, row).slice(0, 3).map((finding) => finding.text) : [];
  return [...labels, ...findings];
}

// Without a column for shapes they follow the colours, for readers who cannot tell those apart.
function markers(view, rows) {
  const { color, shape } = view;
  const symbols = shape ?? (color.levels && color);
  return {
    color: rows.map((row) => (color.levels ? color.levels[color.codes[row]].color : color.values[row] ?? GREY)),
    symbol: symbols ? rows.map((row) => symbolOf(symbols.codes[row])) : "circle",
    ...(color.values && { coloraxis: "coloraxis" }),
  };
}

function points(view, rows, marker, more = {}) {
  return {
    mode: "markers",
    x: pick(view.scores[view.x], rows),
    y: pick(view.scores[view.y], rows),
    hovertext: rows.map((row) => [`<b>${wrapped(view.names[row])}</b>`, ...describe(view, row).map(wrapped)].join("<br>")),
    hoverinfo: "text",
    showlegend: false,
    marker,
    ...more,
  };
}

// Traces without points, which only stand in a legend.
function legendKey(name, marker, more = {}) {
  return { x: [null], y: [null], mode: "markers", name: plain(name), marker: { size: 10, ...marker }, ...more };
}

// An earlier run's samples, faint and unnamed. They take the colours of their labels where the plot shows those.
function referencePoints({ reference, color, x, y }) {
  if (!reference) return [];
  const levels = color.referenceCodes?.map((code) => color.levels[code]);
  const marker = { size: markerSize(reference.scores[x]) - 2, opacity: 0.28, color: levels?.map((level) => level.color) ?? GREY };
  const hovertext = levels?.map((level) => `Reference sample<br>${wrapped(level.name)}`) ?? "Reference sample";
  return [{ x: reference.scores[x], y: reference.scores[y], name: "reference", mode: "markers", marker, hovertext, hoverinfo: "text", showlegend: false }];
}

function coloredPoints(view, rows, opacity) {
  const { color, shape } = view;
  const crowded = rows.length > 1000;
  const style = { size: markerSize(rows), opacity, line: { width: crowded ? 0 : 0.7, color: "white" } };
  const trace = (part, more) => points(view, part, { ...style, ...markers(view, part) }, { type: traceType(rows), ...more });
  const shapeKeys = (shape?.levels ?? []).map(({ label }, code) => legendKey(label, { color: SLATE, symbol: symbolOf(code) }, { legend: "legend2" }));
  if (color.values) return [...referencePoints(view), trace(rows), ...shapeKeys];

  const members = color.levels.map(() => []);
  rows.forEach((row) => members[color.codes[row]].push(row));
  // In a crowd the level drawn last would hide the others, so levels take turns in layers.
  const layers = crowded ? 5 : 1;
  const levels = range(layers).flatMap((layer) =>
    members.map((level, code) => trace(level.filter((_, index) => index % layers === layer), { legendgroup: `level ${code}` })),
  );
  const inReference = new Set(color.referenceCodes);
  const colorKeys = color.levels
    .map((level, code) => legendKey(level.label, { color: level.color, symbol: symbolOf(shape ? 0 : code) }, { legendgroup: `level ${code}` }))
    .filter((_, code) => members[code].length || inReference.has(code));
  return [...referencePoints(view), ...levels, ...colorKeys, ...shapeKeys];
}

// The points are drawn again on top, since a mislabelled sample lies buried in another group.
function ringed(view, rows, among, color, width) {
  const [size, type] = [markerSize(among), traceType(among)];
  return [
    points(view, rows, { ...markers(view, rows), size, line: { width: 1, color: "white" } }, { type }),
    points(view, rows, { symbol: "circle-open", size: size + 9, color, line: { width } }, { type }),
  ];
}

function markedPoints(view, rows, highlighted) {
  return [
    ...coloredPoints(view, rows, highlighted.length ? 0.45 : 0.85),
    ...ringed(view, view.flagged.slice(0, SVG_POINTS), rows, RED, 1.2),
    ...ringed(view, highlighted.slice(0, SVG_POINTS), rows, INK, 2.5),
  ];
}

// The axes, and the keys to the colours and the shapes.
function scatterLayout(id, view, height) {
  const { color, shape } = view;
  const colorbar = { title: { text: plain(color.label), side: "right" }, thickness: 12, len: 0.6, outlinewidth: 0 };
  const layout = color.levels ? withLegend(id, color, height) : { height, coloraxis: { colorscale: "Viridis", colorbar } };
  if (shape) {
    const above = { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", maxheight: 1, itemclick: false, itemdoubleclick: false };
    layout.legend2 = { title: { text: plain(shape.label), side: "top" }, ...above };
    layout.height += LEGEND_LINE * (legendRows(id, shape.levels.map((level) => level.label)) + 1);
    layout.showlegend = true;
  }
  return { ...layout, xaxis: axis(view.axes[view.x]), yaxis: axis(view.axes[view.y]) };
}

function labelsFor(id, view, labels, height) {
  const some = ({ scores }) => {
    const step = Math.ceil(scores[0].length / 500);
    return scores[view.x].map((x, row) => ({ x, y: scores[view.y][row] })).filter((_, row) => row % step === 0);
  };
  const others = [view, view.reference].filter(Boolean).flatMap(some);
  return placeLabels(labels, others, { width: 0.75 * byId(id).clientWidth, height: 0.78 * height });
}

function nameLabels(id, view, rows, height) {
  const names = view.shortNames ?? view.names;
  return labelsFor(id, view, rows.map((row) => ({ x: view.scores[view.x][row], y: view.scores[view.y][row], text: names[row] })), height);
}
