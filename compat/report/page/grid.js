// Draw the save-by-load grid for the workload and the move that are chosen at the top.
function colourOf(cell) {
  if (!state.workload) return cell.shown[chosenMove()] ?? cell.shown[data.usualMove];
  const answer = answersOf(cell, chosenMove()).get(state.workload);
  return answer && (answer.absent ? ["unsupported", ""] : [answer.word, ""]);
}

function gridButton(cell) {
  const [verdict, note] = colourOf(cell);
  const name = `${stackName(cell.save)} to ${stackName(cell.load)}: ${data.labels[verdict]}${note && ` (${workloads.get(note)?.title ?? note})`}`;
  const choose = () => go(withSides({ save: cell.save, load: cell.load, at: "question" }));
  const attributes = { type: "button", class: verdict, title: name, "aria-label": name, "data-save": cell.save, "data-load": cell.load };
  return el("button", { ...attributes, click: choose }, el("b", {}, mark(verdict)), el("small", {}, note));
}

function drawGrid() {
  const visible = data.cells.filter(colourOf);
  const [saves, loads] = data.axes.map((labels, n) => labels.filter((label) => visible.some((cell) => cell[STEPS[n]] === label)));
  const startsBlock = (labels, n) => n > 0 && stacks.get(labels[n]).framework !== stacks.get(labels[n - 1]).framework;
  const heading = (labels, n, scope) => {
    const stack = stacks.get(labels[n]);
    const [kind, ...version] = stack.title.split(" ");
    const versions = sides.get(stack.label)?.[0].versions ?? {};
    const library = [workloads.get(state.workload)?.libraries[0], "jax"].find((name) => versions[name] && !stack.title.endsWith(` ${versions[name]}`));
    const attributes = { scope, title: stack.summary, "data-stack": stack.label, class: startsBlock(labels, n) && scope === "col" && "gap" };
    return el("th", attributes, el("small", {}, kind), " ", el("b", {}, version.join(" ")), library && el("small", { class: "under" }, `${library} ${versions[library]}`));
  };
  const entry = (save, load, n) =>
    el("td", { class: startsBlock(loads, n) && "gap" }, visible.includes(cellAt(save, load)) && gridButton(cellAt(save, load)));
  const row = (save, n) =>
    el("tr", { class: startsBlock(saves, n) && "gap" }, heading(saves, n, "row"), loads.map((load, m) => entry(save, load, m)));
  const head = el("tr", {}, el("td", { class: "corner" }, "save ↓ load →"), loads.map((_, n) => heading(loads, n, "col")));
  fill(byId("matrix"), el("table", { class: "matrix", keydown: moveFocus }, el("thead", {}, head), el("tbody", {}, saves.map(row))));
  const used = new Set(visible.map((cell) => colourOf(cell)[0]));
  fill(byId("legend"), el("p", {}, Object.keys(data.labels).filter((verdict) => used.has(verdict)).map(badge)));
  const whose = workloads.get(state.workload)?.title ?? "the worst workload, which each cell names";
  const what = workloads.size ? `The answer on ${data.moveNames[chosenMove()]} for ${whose}.` : "The worst that the change of versions does, and how many tests pass.";
  byId("caption").textContent = `${what} Rows save and columns load. Arrow keys move, and Enter chooses.`;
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
