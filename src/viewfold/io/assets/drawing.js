"use strict";
// Helpers that build elements, tables and charts. Strings always become text nodes, never markup.

const getElement = (id) => document.getElementById(id);
const facts = JSON.parse(getElement("facts").textContent);

const formatDegrees = (angle) => (angle == null ? "–" : `${angle.toFixed(1)}°`);
const formatPercent = (fraction) => (fraction == null ? "–" : `${+(100 * fraction).toFixed(fraction > 0.99 ? 1 : 0)}%`);
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatSymmetry = (order) => ({ null: "–", 0: "round", 1: "none" })[order] ?? `${order}-fold`;

// Arrays are flattened, and falsy children other than 0 are skipped, so that `condition && child` works.
function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
}

// An attribute whose value is a function becomes an event listener.
function initialiseElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  setChildren(element, ...children);
  return element;
}

const html = (tag, attributes = {}, ...children) => initialiseElement(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  initialiseElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const createNote = (...children) => html("p", { class: "note" }, ...children);
const createCard = (title, ...children) => html("div", { class: "card" }, title && html("h3", {}, title), ...children);
const createGrid = (...cards) => html("div", { class: "grid" }, ...cards);
const createFigure = (src, caption) => html("figure", {}, html("img", { src, alt: "" }), html("figcaption", {}, caption));
const createDot = (cx, cy, fill, r = 3, title = "") => svg("circle", { cx, cy, r, fill }, title && svg("title", {}, title));

function createTable(headings, rows) {
  const createRow = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const body = html("tbody", {}, rows.map((row) => createRow("td", row)));
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, createRow("th", headings)), body));
}

const AZIMUTH_AXIS = { min: 0, max: 360, ticks: [0, 90, 180, 270, 360], label: "azimuth", unit: "°" };
const ELEVATION_AXIS = { min: -90, max: 90, ticks: [-90, -45, 0, 45, 90], label: "elevation", unit: "°" };

function createAxis(maxValue, label, unit) {
  const max = [0.5, 1, 2, 5, 10, 20, 50, 100].find((limit) => limit >= maxValue) ?? 180;
  return { min: 0, max, ticks: [0, max / 2, max], label, unit };
}

// `createMarks` receives the x and y scales, and returns the SVG elements to draw.
function createChart(xAxis, yAxis, createMarks, height = 200) {
  const [left, right, top, bottom] = [42, 344, 22, height - 34];
  const x = (value) => left + ((value - xAxis.min) / (xAxis.max - xAxis.min)) * (right - left);
  const y = (value) => bottom - ((value - yAxis.min) / (yAxis.max - yAxis.min)) * (bottom - top);
  const createLabel = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 360 ${height}`, role: "img", "aria-label": `${yAxis.label} by ${xAxis.label}` },
    xAxis.ticks.map((tick) => [
      svg("line", { class: "gridline", x1: x(tick), x2: x(tick), y1: top, y2: bottom }),
      createLabel(x(tick), bottom + 15, "middle", `${tick}${xAxis.unit}`),
    ]),
    yAxis.ticks.map((tick) => [
      svg("line", { class: "gridline", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      createLabel(left - 6, y(tick) + 4, "end", `${tick}${yAxis.unit}`),
    ]),
    createLabel(right, height - 3, "end", xAxis.label),
    createLabel(0, 11, "start", yAxis.label),
    createMarks(x, y),
  );
}
