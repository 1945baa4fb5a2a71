"use strict";
// The data, and small helpers that every script uses.

const data = JSON.parse(document.getElementById("data").textContent);

const byId = (id) => document.getElementById(id);
const range = (length) => Array.from({ length }, (_, index) => index);
const pick = (values, rows) => rows.map((row) => values[row]);
const count = (number) => number.toLocaleString("en");
const largest = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
const limits = (values) => [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
const median = (values) => [...values].sort((a, b) => a - b)[values.length >> 1];
const isNarrow = () => document.body.clientWidth < 640;

const allRows = range(data.names.length);
const pcNames = data.axes.map((_, pc) => `PC${pc + 1}`);

function groupBy(items, keyOf) {
  const groups = new Map(items.map((item) => [keyOf(item), []]));
  for (const item of items) groups.get(keyOf(item)).push(item);
  return groups;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function formatNumber(value) {
  if (Math.abs(value) >= 1000) return count(Math.round(value));
  return String(Number(value.toPrecision(3)));
}

// A column holds numbers in `values`, or labels in `texts`, or `codes` that point into `levels`.
function cellValue(column, row) {
  return column.values ? column.values[row] : column.texts?.[row] ?? column.levels[column.codes[row]].name;
}

function cellText(column, row) {
  const value = cellValue(column, row) ?? "";
  return typeof value === "number" ? formatNumber(value) : value;
}

// Whole matches win, so that "male" does not find "female", nor "s1" "s10".
function rowsMatching(columns, query) {
  const wanted = query.trim().toLowerCase();
  const texts = (row) => columns.map((column) => cellText(column, row).toLowerCase());
  const partly = allRows.filter((row) => texts(row).some((text) => text.includes(wanted)));
  const wholly = partly.filter((row) => texts(row).includes(wanted));
  return wholly.length ? wholly : partly;
}

// Scrolls to a section and takes the keyboard there too.
function goTo(id) {
  byId(id).scrollIntoView();
  byId(id).focus({ preventScroll: true });
}

// Runs `action` once the events stop coming.
function afterPause(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 150);
  };
}
