"use strict";
// The strongest loadings, and the biplot that follows the explorer's axes.

const byLoading = (loadings) => range(loadings.length).sort((a, b) => loadings[a] - loadings[b]);

function drawLoadings() {
  const pc = byId("loadings-pc").selectedIndex;
  const { names, perSide } = data.genes;
  const loadings = data.genes.loadings[pc];
  const order = byLoading(loadings);
  const genes = [
    ...order.slice(0, perSide).filter((gene) => loadings[gene] < 0),
    ...order.slice(-perSide).filter((gene) => loadings[gene] >= 0),
  ];
  const bars = {
    type: "bar",
    orientation: "h",
    x: pick(loadings, genes),
    y: range(genes.length),
    marker: { color: SLATE },
    hovertext: genes.map((gene) => `${plain(names[gene])}: ${loadings[gene]}`),
    hoverinfo: "text",
  };
  const yaxis = labelledAxis(pick(names, genes), { tickfont: { size: 11.5 } });
  return draw("loadings", [bars], { height: 480, xaxis: axis(`Loading on PC${pc + 1}`), yaxis });
}

function drawBiplot() {
  const view = currentView();
  const height = isNarrow() ? 380 : 440;
  const [across, up] = [data.genes.loadings[view.x], data.genes.loadings[view.y]];
  const perEnd = isNarrow() || median(data.genes.names.map((name) => name.length)) > 12 ? 2 : 3; // ids take more room than symbols
  const ends = (order) => [...order.slice(0, perEnd), ...order.slice(-perEnd)];
  const genes = [...new Set([across, up].map(byLoading).flatMap(ends))];
  // Loadings are stretched as their axes are, so on screen the arrows keep their true directions.
  const longest = largest([...pick(across, genes), ...pick(up, genes)]);
  const [wide, tall] = [view.x, view.y].map((pc) => (0.85 * largest([...data.scores[pc], ...(data.reference?.scores[pc] ?? [])])) / longest);
  const tips = genes.map((gene) => ({ x: wide * across[gene], y: tall * up[gene], text: data.genes.names[gene] }));
  const arrows = tips.map(({ x, y }) => ({ x, y, ax: 0, ay: 0, axref: "x", ayref: "y", text: "", arrowhead: 2, arrowwidth: 1, arrowcolor: SLATE }));
  const rows = thinned(2000);
  byId("biplot-note").textContent = sampleNote(rows);
  const annotations = [...arrows, ...labelsFor("biplot", view, tips, height)];
  return draw("biplot", coloredPoints(view, rows, 0.5), { ...scatterLayout("biplot", view, height), annotations });
}

function setUpGenes() {
  byId("loadings-pc").append(...pcNames.map((name) => new Option(name)));
  Object.assign(byId("loadings-pc"), { selectedIndex: data.opening.pcs[0], onchange: drawLoadings });
}
