// The save-by-load grid.
function chips(cell) {
  const chip = ([path, verdict]) =>
    el("i", { class: `chip ${verdict}`, title: `${data.paths[path][1]}: ${data.labels[verdict]}` }, data.paths[path][0]);
  return el("span", { class: "chips", "aria-hidden": "true" }, Object.entries(cell.chips).map(chip));
}

function gridButton(cell) {
  const verdict = state.path && cell.finished ? (cell.chips[state.path] ?? "unsupported") : cell.state;
  const paths = Object.entries(cell.chips).map(([path, each]) => `${data.paths[path][1]}: ${data.labels[each]}`);
  const name = `${stackName(cell.save)} to ${stackName(cell.load)}: ${data.labels[verdict]}`;
  const choose = () => go({ save: cell.save, load: cell.load, saveOn: "", loadOn: "" });
  const attributes = { type: "button", class: verdict, title: name, "aria-label": [name, ...paths].join("; ") };
  return el(
    "button",
    { ...attributes, "data-save": cell.save, "data-load": cell.load, click: choose },
    el("span", { class: "top" }, el("b", {}, mark(verdict)), el("small", {}, cell.score)),
    chips(cell),
  );
}

function drawGrid() {
  const [saves, loads] = data.axes;
  const startsBlock = (labels, n) => n > 0 && stacks.get(labels[n]).framework !== stacks.get(labels[n - 1]).framework;
  const heading = (labels, n, scope) => {
    const stack = stacks.get(labels[n]);
    const library = stack.summary.match(/jax [^,]+/)?.[0] ?? "";
    const usual = stack.namedByVersion && stack.lead;
    const kind = usual ? stack.leadTitle : stack.label;
    const attributes = { scope, title: stack.summary, "data-stack": stack.label, class: startsBlock(labels, n) && scope === "col" && "gap" };
    return el("th", attributes, el("small", {}, kind), " ", el("b", {}, stack.lead.split("+")[0]), el("small", { class: "under" }, library));
  };
  const entry = (save, load, n) =>
    el("td", { class: startsBlock(loads, n) && "gap" }, cellAt(save, load) && gridButton(cellAt(save, load)));
  const row = (save, n) =>
    el("tr", { class: startsBlock(saves, n) && "gap" }, heading(saves, n, "row"), loads.map((load, m) => entry(save, load, m)));
  const head = el("tr", {}, el("td", { class: "corner" }, "save ↓ load →"), loads.map((_, n) => heading(loads, n, "col")));
  fill(byId("matrix"), el("table", { class: "matrix", keydown: moveFocus }, el("thead", {}, head), el("tbody", {}, saves.map(row))));
}

function moveFocus(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const from = event.target.closest("td");
  if (!step || !from) return;
  event.preventDefault();
  const row = event.currentTarget.rows[from.parentElement.rowIndex + step[0]];
  row?.cells[from.cellIndex + step[1]]?.querySelector("button")?.focus();
}

function markChosenCell() {
  const buttons = [...byId("matrix").querySelectorAll("button")];
  const chosen = buttons.find(({ dataset }) => dataset.save === state.save && dataset.load === state.load);
  for (const button of buttons) {
    button.setAttribute("aria-pressed", button === chosen);
    button.tabIndex = button === (chosen ?? buttons[0]) ? 0 : -1;
  }
  for (const heading of byId("matrix").querySelectorAll("th")) {
    heading.classList.toggle("chosen", heading.dataset.stack === (heading.scope === "row" ? state.save : state.load));
  }
}

function drawLegend() {
  const used = new Set(data.cells.flatMap((cell) => [cell.state, ...Object.values(cell.chips), ...Object.keys(cell.chips)]));
  const paths = Object.entries(data.paths).filter(([path]) => used.has(path));
  fill(
    byId("legend"),
    el("p", {}, Object.keys(data.labels).filter((verdict) => used.has(verdict)).map(badge)),
    el("p", {}, paths.map(([, [letter, meaning]]) => el("span", {}, el("i", { class: "chip pass" }, letter), ` ${meaning}`))),
  );
  return [["", "what the change of stack breaks"], ...paths.map(([path, [, meaning]]) => [path, meaning])];
}
