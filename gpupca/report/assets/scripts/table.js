"use strict";
// The sample table: filtered, sorted, laid out a page at a time, and saved.

const PAGE_ROWS = 25;
const STATUS_ORDER = ["fail", "warn", "pass"];
const nameColumn = { name: data.unit, label: data.unit, texts: data.names };
const statusColumn = data.columns[data.statusColumn];
const tableColumns = [
  nameColumn,
  ...(statusColumn ? [statusColumn] : []),
  ...data.columns.filter((column) => column !== statusColumn && column.kind !== "Genes"),
  ...data.scores.slice(0, 3).map((values, pc) => ({ name: pcNames[pc], label: pcNames[pc], meaning: "The score on this component", values })),
];
const table = { column: statusColumn ?? nameColumn, direction: 1, page: 0, rows: [], filters: [] };

// Numbers are filtered by ">5", "<=5" or "1..5", or else as they are written.
function rowsPassing(column, query) {
  const text = query.replace(/[\s,]/g, "");
  const [, sign, bound] = text.match(/^([<>]=?)(.*)$/) ?? [];
  const [, low, high] = text.match(/^(.+)\.\.(.*)$/) ?? [];
  if (!column.values || !(sign || low)) return rowsMatching([column], query);
  const tests = { "<": (x) => x < bound, "<=": (x) => x <= bound, ">": (x) => x > bound, ">=": (x) => x >= bound };
  const test = tests[sign] ?? ((x) => x >= low && x <= (high || Infinity));
  return allRows.filter((row) => column.values[row] !== null && test(column.values[row]));
}

function filteredRows() {
  const anywhere = byId("filter").value.trim();
  let rows = anywhere ? rowsMatching(tableColumns.filter((column) => !column.values), anywhere) : [...allRows];
  for (const { column, input } of table.filters.filter(({ input }) => input.value.trim())) {
    const passing = new Set(rowsPassing(column, input.value));
    rows = rows.filter((row) => passing.has(row));
  }
  return rows;
}

function arrangeTable() {
  const { column, direction } = table;
  const keys = allRows.map((row) => (column === statusColumn ? STATUS_ORDER.indexOf(cellValue(column, row)) : cellValue(column, row)));
  const compare = column.values ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
  const missingLast = (a, b) => (keys[a] === null) - (keys[b] === null);
  table.rows = filteredRows().sort((a, b) => missingLast(a, b) || direction * compare(keys[a], keys[b]));
  turnTo(0);
}

function sortBy(column) {
  table.direction = table.column === column ? -table.direction : 1;
  table.column = column;
  arrangeTable();
}

const alignment = (column) => (column.values ? "number" : "");

function tableCell(column, row) {
  let content = cellText(column, row);
  if (column === nameColumn && byId("explorer")) content = element("button", { className: "link", onclick: () => showSample(row) }, content);
  if (column === statusColumn) content = element("span", { className: `badge ${content}` }, content);
  return element("td", { className: alignment(column), title: cellValue(column, row) ?? "" }, content);
}

function tableRows(columns, rows) {
  return rows.map((row) => element("tr", {}, ...columns.map((column) => tableCell(column, row))));
}

function turnTo(page) {
  table.page = page;
  const first = page * PAGE_ROWS;
  const rows = table.rows.slice(first, first + PAGE_ROWS);
  const { tHead, tBodies } = byId("table");
  tableColumns.forEach((column, index) => {
    const order = table.direction > 0 ? "ascending" : "descending";
    tHead.rows[0].cells[index].setAttribute("aria-sort", column === table.column ? order : "none");
  });
  tBodies[0].replaceChildren(...tableRows(tableColumns, rows));
  byId("page").textContent = rows.length ? `Rows ${count(first + 1)} to ${count(first + rows.length)} of ${count(table.rows.length)}.` : "No row matches.";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE_ROWS >= table.rows.length;
}

// As in samples.tsv, text that a spreadsheet would run as a formula gains an apostrophe.
function tsvField(value) {
  if (typeof value !== "string") return value ?? "";
  const safe = /^\s*[-+=@]./s.test(value) && !/^-\d*\.?\d+(e[-+]?\d+)?$/i.test(value) ? `'${value}` : value;
  return /["\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function saveTable() {
  const lines = [tableColumns.map((column) => column.name), ...table.rows.map((row) => tableColumns.map((column) => cellValue(column, row)))];
  const file = new Blob(lines.map((fields) => `${fields.map(tsvField).join("\t")}\n`), { type: "text/tab-separated-values" });
  element("a", { href: URL.createObjectURL(file), download: `gpupca_${data.unit}s.tsv` }).click();
}

function setUpTable() {
  const refresh = afterPause(arrangeTable);
  const heading = (column) =>
    element("th", { className: alignment(column), scope: "col", title: column.meaning ?? column.name }, element("button", { onclick: () => sortBy(column) }, column.label));
  const filter = (column) =>
    element("input", { type: "search", size: 1, placeholder: column.values ? "> 0" : "filter", ariaLabel: `Filter by ${column.name}`, oninput: refresh });
  table.filters = tableColumns.map((column) => ({ column, input: filter(column) }));
  byId("table").tHead.append(
    element("tr", {}, ...tableColumns.map(heading)),
    element("tr", { className: "filters" }, ...table.filters.map(({ input }) => element("td", {}, input))),
  );
  for (const { name, meaning } of tableColumns.filter((column) => column.meaning)) {
    byId("headings").append(element("dt", {}, name), element("dd", {}, meaning));
  }
  byId("filter").oninput = refresh;
  byId("save").onclick = saveTable;
  byId("previous").onclick = () => turnTo(table.page - 1);
  byId("next").onclick = () => turnTo(table.page + 1);
  arrangeTable();
}
