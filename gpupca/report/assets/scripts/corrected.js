"use strict";
// The first two components before and after removing a batch, side by side.

function drawSide(id, components) {
  const color = data.columns[byId("corrected-color").value];
  const view = { ...data, ...components, x: 0, y: Math.min(1, components.axes.length - 1), color };
  return draw(id, coloredPoints(view, thinned(3000), 0.85), scatterLayout(id, view, 380));
}

const drawBefore = () => drawSide("before", data);
const drawAfter = () => drawSide("after", data.corrected);

function setUpCorrected() {
  const indices = new Set([data.removedColumn ?? data.opening.color, data.opening.color]);
  byId("corrected-color").append(...[...indices].map((index) => new Option(data.columns[index].label, index)));
  byId("corrected-color").onchange = () => drawBefore().then(drawAfter);
}
