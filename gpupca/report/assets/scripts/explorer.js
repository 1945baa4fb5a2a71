"use strict";
// The main plot of scores: its controls, the search, and the samples that are pointed at.

const explorerRows = useWebGl ? allRows : thinned(SVG_POINTS);
const explorer = { highlighted: [], revision: 0 }; // a new revision undoes the reader's zoom

function currentView() {
  const [x, y] = ["x-axis", "y-axis"].map((id) => byId(id).selectedIndex);
  const [color, shape] = ["color", "shape"].map((id) => data.columns[byId(id).selectedOptions[0].dataset.column]);
  return { ...data, x, y, color, shape };
}

function chooseColumn(id, index) {
  const option = byId(id).querySelector(`[data-column="${index}"]`);
  if (option) option.selected = true;
}

function chooseComponents(pcs) {
  byId("x-axis").selectedIndex = Math.min(...pcs);
  byId("y-axis").selectedIndex = Math.max(...pcs);
}

// The two components on which these rows lie farthest from the middle of their group, or of the reference's.
function componentsSettingApart(rows) {
  const { codes, referenceCodes } = data.columns[data.opening.color];
  const [groups, apart] = [new Set(pick(codes, rows)), new Set(rows)];
  const inGroup = data.reference ? (row) => groups.has(referenceCodes?.[row]) : (row) => groups.has(codes[row]) && !apart.has(row);
  const { scores } = data.reference ?? data;
  const everyone = range(scores[0].length);
  const peers = everyone.some(inGroup) ? everyone.filter(inGroup) : everyone;
  const distances = scores.map((others, pc) => Math.abs(median(pick(data.scores[pc], rows)) - median(pick(others, peers))));
  const [first, second] = range(distances.length).sort((a, b) => distances[b] - distances[a]);
  return [first, second ?? first];
}

function highlight(rows, pcs) {
  explorer.highlighted = rows;
  explorer.revision += 1;
  if (pcs) chooseComponents(pcs);
  return drawScores();
}

function highlightSample(row) {
  return highlight([row], findingsOn(data, row).find((finding) => finding.pcs)?.pcs ?? componentsSettingApart([row]));
}

function search() {
  const query = byId("search").value.trim();
  const rows = query ? rowsMatching([{ texts: data.names }], query) : [];
  return rows.length === 1 ? highlightSample(rows[0]) : highlight(rows);
}

function showSample(row) {
  byId("search").value = data.names[row];
  goTo("explore");
  return highlightSample(row);
}

function showFinding({ rows, pcs, color }) {
  byId("search").value = "";
  chooseColumn("color", color ?? data.opening.color);
  goTo("explore");
  // A finding on poor cells names none, and their status marks them.
  const marked = rows.length || color !== data.statusColumn ? rows : allRows.filter((row) => isFlagged(data, row));
  return highlight(rows, pcs ?? (marked.length ? componentsSettingApart(marked) : data.opening.pcs));
}

// A line from each sample to the middle of its subject's samples.
function subjectLines(view) {
  if (!byId("join")?.checked) return [];
  const subjects = [...groupBy(explorerRows, (row) => data.subjects[row])].filter(([subject]) => subject >= 0);
  const path = (scores) =>
    subjects.flatMap(([, rows]) => {
      const middle = rows.reduce((sum, row) => sum + scores[row], 0) / rows.length;
      return rows.flatMap((row) => [scores[row], middle, null]);
    });
  const [x, y] = [view.x, view.y].map((pc) => path(view.scores[pc]));
  return [{ x, y, name: "subjects", mode: "lines", line: { color: PALE, width: 1.2 }, hoverinfo: "skip", showlegend: false }];
}

function rowsToName() {
  const choices = { all: allRows, none: [], flagged: data.flagged };
  const wanted = explorer.highlighted.length ? explorer.highlighted : choices[byId("labels").value];
  return [wanted === allRows ? wanted : wanted.slice(0, isNarrow() ? 6 : data.mostLabels), wanted.length];
}

function writeExplorerNotes(view, named, wanted) {
  const { highlighted } = explorer;
  const notes = [sampleNote(explorerRows)];
  if (byId("search").value.trim()) notes.push(`${count(highlighted.length)} of ${count(allRows.length)} names match.`);
  if (data.reference) notes.push("Faint points are the reference's samples.");
  if (data.flagged.length) notes.push(`Red rings mark flagged ${data.unit}s.`);
  if (named.length < wanted) notes.push(`The first ${named.length} are named.`);
  byId("explorer-note").textContent = notes.join(" ");
  const card = (row) => element("p", {}, element("b", {}, data.names[row]), ` · ${describe(view, row).join(" · ")}`);
  byId("highlighted").replaceChildren(...(highlighted.length <= 3 ? highlighted.map(card) : []));
}

function drawExplorer() {
  const view = currentView();
  const height = isNarrow() ? 380 : 540;
  const [named, wanted] = rowsToName();
  const traces = [...subjectLines(view), ...markedPoints(view, explorerRows, explorer.highlighted)];
  writeExplorerNotes(view, named, wanted);
  return draw("explorer", traces, {
    ...scatterLayout("explorer", view, height),
    annotations: nameLabels("explorer", view, named, height),
    uirevision: `${explorer.revision} ${view.x} ${view.y} ${view.color.name}`,
  });
}

function drawScores() {
  return drawExplorer().then(drawBiplot);
}

function fillColumns(id, suits) {
  const options = data.columns.map((column, index) => {
    const option = new Option(column.label, column.name);
    option.dataset.column = index;
    return { column, option };
  });
  for (const [label, members] of groupBy(options.filter(({ column }) => suits(column)), ({ column }) => column.kind)) {
    byId(id).append(element("optgroup", { label }, ...members.map(({ option }) => option)));
  }
  chooseColumn(id, data.opening[id]);
}

function setUpExplorer() {
  for (const id of ["x-axis", "y-axis"]) byId(id).append(...pcNames.map((name) => new Option(name)));
  chooseComponents(data.opening.pcs);
  fillColumns("color", () => true);
  fillColumns("shape", (column) => column.levels?.length <= SYMBOLS.length);
  for (const id of ["x-axis", "y-axis", "color", "shape", "join"]) byId(id)?.addEventListener("change", drawScores);
  byId("labels").onchange = () => {
    byId("search").value = "";
    highlight([]);
  };
  byId("search").oninput = afterPause(search);
}
