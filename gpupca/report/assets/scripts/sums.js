"use strict";
// The samples that the cells were summed into.

let findingInSums = null;

function drawSums() {
  const { columns, opening, names, flagged } = data.sums;
  const [x, y] = findingInSums?.pcs ?? opening.pcs;
  const view = { ...data.sums, x, y, color: columns[findingInSums?.color ?? opening.color], shape: columns[opening.shape] };
  const rows = range(names.length);
  const named = findingInSums?.rows ?? (rows.length <= 12 ? rows : flagged);
  return draw("sums-plot", markedPoints(view, rows, findingInSums?.rows ?? []), {
    ...scatterLayout("sums-plot", view, 380),
    annotations: nameLabels("sums-plot", view, named.slice(0, data.mostLabels), 380),
  });
}

function showInSums(finding) {
  findingInSums = finding;
  goTo("sums");
  return drawSums();
}
