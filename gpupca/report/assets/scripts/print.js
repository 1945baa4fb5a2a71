"use strict";
// The page on paper: plots at the paper's width, everything unfolded, and every column of the table.

const PRINTED_ROWS = 300;

function printedTable(columns, rows) {
  const headings = columns.map((column) => element("th", { className: alignment(column) }, column.name));
  return element("table", { className: "data" }, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...tableRows(columns, rows)));
}

// A table wider than the paper is cut into several, each of which begins with the names.
function layOutTable() {
  const rows = table.rows.slice(0, table.rows.length <= PRINTED_ROWS ? PRINTED_ROWS : PAGE_ROWS);
  const holder = byId("printed-table");
  const whole = printedTable(tableColumns, rows);
  holder.replaceChildren(whole);
  const [nameWidth, ...widths] = [...whole.tHead.rows[0].cells].map((cell) => cell.offsetWidth);
  const parts = [];
  let room = 0;
  tableColumns.slice(1).forEach((column, index) => {
    if (widths[index] > room) {
      parts.push([nameColumn]);
      room = holder.clientWidth - nameWidth;
    }
    parts.at(-1).push(column);
    room -= widths[index];
  });
  const note = rows.length < allRows.length ? `${count(rows.length)} of ${count(allRows.length)} rows; samples.tsv has all.` : "";
  holder.replaceChildren(...parts.map((columns) => printedTable(columns, rows)), element("p", { className: "muted" }, note));
}

function setUpPrinting(redraw) {
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:not([open])")];
    folded.forEach((details) => (details.open = true));
    document.body.classList.add("printing");
    layOutTable();
    redraw();
  });
  addEventListener("afterprint", () => {
    folded.forEach((details) => (details.open = false));
    document.body.classList.remove("printing");
    byId("printed-table").replaceChildren();
    redraw();
  });
}
