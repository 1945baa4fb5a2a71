"use strict";
// The scree plot, and the grid of components against covariates.

function drawScree() {
  const percent = data.varianceRatio.map((fraction) => 100 * fraction);
  let total = 0;
  const bars = {
    type: "bar",
    x: percent.map((_, pc) => pc + 1),
    y: percent,
    marker: { color: data.informative.map((informative) => (informative ? SLATE : PALE)) },
    hovertext: percent.map((value, pc) => `PC${pc + 1}: ${value.toFixed(1)}%<br>${(total += value).toFixed(1)}% so far`),
    hoverinfo: "text",
  };
  const xaxis = axis("Component", { dtick: percent.length > 15 ? 5 : 1 });
  return draw("scree", [bars], { height: 320, xaxis, yaxis: axis("Variance", { ticksuffix: "%" }) });
}

function drawAssociations() {
  const { covariates, r2, q } = data.associations;
  const pcs = data.associations.pcs.slice(0, isNarrow() ? 5 : undefined);
  const describePair = (row, column) =>
    `${plain(covariates[row])}, PC${pcs[column]}<br>` +
    (r2[row][column] === null ? "not tested" : `R² ${r2[row][column]}, q ${q[row][column]}`);
  const significant = (row, column) => q[row][column] !== null && q[row][column] < 0.05;
  const grid = (cell) => covariates.map((_, row) => pcs.map((_, column) => cell(row, column)));
  const heatmap = {
    type: "heatmap",
    z: grid((row, column) => r2[row][column]),
    zmin: 0,
    zmax: 1,
    xgap: 2,
    ygap: 2,
    colorscale: BLUES,
    colorbar: { thickness: 10, tickvals: [0, 0.5, 1], outlinewidth: 0 },
    text: grid((row, column) => (significant(row, column) ? r2[row][column].toFixed(2) : "")),
    texttemplate: "%{text}",
    hovertext: grid(describePair),
    hoverinfo: "text",
  };
  return draw("associations", [heatmap], {
    height: Math.max(130, 26 * covariates.length + 80),
    xaxis: labelledAxis(pcs.map((pc) => `PC${pc}`)),
    yaxis: labelledAxis(covariates, { autorange: "reversed" }),
  });
}
