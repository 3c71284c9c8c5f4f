"use strict";
// Define the elements that every page is built from.
const byId = (id) => document.getElementById(id);
const mark = (verdict) => data.marks[verdict];
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const joined = (items, between = ", ") => items.flatMap((item, n) => [n > 0 && between, item]);

// Strings become text nodes, so nothing in the results is ever read as markup.
function el(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "rect", "text", "title"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, children);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const badge = (verdict, words = data.labels[verdict]) => el("span", { class: `badge ${verdict}` }, `${mark(verdict)} ${words}`);
const hint = (...children) => el("p", { class: "hint" }, children);
const withCode = (text) => text && text.split(/`([^`]+)`/).map((piece, n) => (n % 2 ? el("code", {}, piece) : piece));
const option = (value, text) => el("option", { value }, text);
const legendOf = (verdicts) => el("p", { class: "legend" }, Object.keys(data.labels).filter((each) => verdicts.includes(each)).map((each) => badge(each)));
const facts = (entries) => el("dl", {}, Object.entries(entries).map(([name, value]) => value && value.length !== 0 && [el("dt", {}, name), el("dd", {}, value)]));

function code(text, title) {
  const copy = async ({ target }) => {
    target.textContent = await navigator.clipboard?.writeText(text).then(() => "Copied", () => "Select to copy");
  };
  const caption = el("figcaption", {}, el("span", {}, title), el("button", { type: "button", click: copy }, "Copy"));
  const pieces = text.split(/(?<= )(--[\w-]+)/).map((piece, n) => (n % 2 ? el("span", { class: "flag" }, piece) : piece));
  return el("figure", { class: "code" }, caption, el("pre", { tabindex: 0 }, pieces));
}

// The body is built when it is first opened, after the parts that it needs have been loaded.
function disclosure(summary, body, { needs = [], ...attributes } = {}) {
  const node = el("details", attributes, el("summary", {}, summary));
  const build = () => {
    if (!node.open || node.children.length > 1) return;
    const place = node.appendChild(el("div", { class: "body" }));
    if (needs.every((name) => name in parts)) fill(place, body());
    else Promise.all(needs.map(loadPart)).then(() => fill(place, body()), (error) => fill(place, error.message));
  };
  node.addEventListener("toggle", build);
  build();
  return node;
}

const controlsIn = (node) => [...node.querySelectorAll("a, button")];

function setTabStop(node, chosen) {
  for (const control of controlsIn(node)) control.tabIndex = control === chosen ? 0 : -1;
}

// A table is one Tab stop, and the arrow keys move through its links and buttons. Its headings stay in view.
function table(headings, rows, attributes = {}) {
  const heading = (each) => (each instanceof HTMLTableCellElement ? each : el("th", { scope: "col" }, each));
  const node = el("table", attributes, el("thead", {}, el("tr", {}, headings.map(heading))), el("tbody", {}, rows));
  const first = node.querySelector('[aria-pressed="true"]') ?? controlsIn(node)[0];
  setTabStop(node, first);
  node.addEventListener("keydown", moveFocus);
  node.addEventListener("focusin", ({ target }) => controlsIn(node).includes(target) && setTabStop(node, target));
  return el("div", { class: "scroll", tabindex: first ? -1 : 0 }, node);
}

function moveFocus(event) {
  const [down, right] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  const from = event.target.closest("tr");
  if (down === undefined || !from || event.altKey) return;
  event.preventDefault();
  if (right) return controlsIn(from)[controlsIn(from).indexOf(event.target) + right]?.focus();
  const rows = [...event.currentTarget.rows].filter((row) => !row.hidden && controlsIn(row).length);
  const distance = (control) => Math.abs(control.getBoundingClientRect().left - event.target.getBoundingClientRect().left);
  const row = rows[rows.indexOf(from) + down];
  if (row) controlsIn(row).sort((a, b) => distance(a) - distance(b))[0].focus();
}

// Scroll a table, and not the page, until one of its cells is in the middle.
function centre(cell) {
  const frame = cell.closest(".scroll");
  const [inner, outer] = [cell, frame].map((each) => each.getBoundingClientRect());
  frame.scrollBy(inner.left - outer.left - (outer.width - inner.width) * 0.7, inner.top - outer.top - outer.height / 2);
}
