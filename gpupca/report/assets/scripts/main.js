"use strict";
// Connects the controls and draws the page.

const plots = Object.entries({
  explorer: drawExplorer,
  scree: drawScree,
  associations: drawAssociations,
  loadings: drawLoadings,
  biplot: drawBiplot,
  before: drawBefore,
  after: drawAfter,
  "sums-plot": drawSums,
  distances: drawDistances,
}).filter(([id]) => byId(id));
let drawnWidth = document.body.clientWidth;

function redrawIfResized() {
  if (document.body.clientWidth === drawnWidth) return;
  drawnWidth = document.body.clientWidth;
  for (const [, drawPlot] of plots) drawPlot();
}

// Unlike navigator.clipboard, this also works in a notebook's frame and on a server without HTTPS.
function copyMethods() {
  getSelection().selectAllChildren(byId("methods-text"));
  byId("copied").textContent = document.execCommand("copy") ? "Copied." : "Selected: now copy it.";
}

function setUpLinks() {
  // Inside a notebook's frame, following the link would load the notebook's own address.
  for (const link of document.querySelectorAll("nav a")) {
    link.onclick = (event) => {
      event.preventDefault();
      goTo(link.getAttribute("href").slice(1));
    };
  }
  for (const button of document.querySelectorAll(".show")) {
    const inSums = data.sums?.findings[button.value];
    button.onclick = () => (inSums?.rows.length ? showInSums(inSums) : showFinding(data.findings[button.value]));
  }
}

async function main() {
  setUpLinks();
  if (byId("explorer")) setUpExplorer();
  if (byId("loadings")) setUpGenes();
  if (byId("corrected")) setUpCorrected();
  setUpTable();
  setUpPrinting(redrawIfResized);
  byId("copy").onclick = copyMethods;
  for (const [, drawPlot] of plots) {
    await new Promise((resume) => setTimeout(resume)); // lets the verdicts show, and the page scroll, meanwhile
    await drawPlot();
  }
  new ResizeObserver(afterPause(redrawIfResized)).observe(document.body);
  document.body.dataset.ready = "true";
}

main();
