// Builds the elements of report.html, and formats its numbers.
"use strict";

// Children that are strings become text nodes, and nothing here ever parses markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Turns what is in `backticks` into code elements. The split makes that every second part.
const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

const find = (selector) => document.querySelector(selector);

const rounded = (value, digits = 3) => String(Number(value.toPrecision(digits)));

function size(gigabytes) {
  if (gigabytes >= 1) return `${rounded(gigabytes)} GB`;
  if (gigabytes >= 1e-3) return `${rounded(gigabytes * 1e3)} MB`;
  return `${rounded(gigabytes * 1e6)} kB`;
}

// Draws only the first rows until more are asked for, so that thousands of cases open at once.
function pagedTable(headings, items, row, page) {
  const body = html("tbody");
  const more = html("button", { class: "more", type: "button", click: grow });
  function grow() {
    body.append(...items.slice(body.rows.length, body.rows.length + page).map(row));
    const left = items.length - body.rows.length;
    page *= 2;
    more.textContent = `Show ${Math.min(left, page)} more, of ${left}`;
    more.hidden = !left;
  }
  grow();
  return [html("table", {}, html("thead", {}, html("tr", {}, headings)), body), more];
}
