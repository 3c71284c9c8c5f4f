// Draw the save-by-load grid of one workload and one move, and the page that has it above the chosen cell.
function colourOf(cell, workload) {
  if (!workload || cell.shown[data.usualMove][0] === "missing") return (!workload || workload in cell.words) && (cell.shown[moveIn(cell)] ?? cell.shown[data.usualMove]);
  return workload in cell.words && [wordIn(cell, workload, moveIn(cell)), ""];
}

function gridOf(workload, chosen, choose) {
  const visible = data.cells.filter((cell) => colourOf(cell, workload));
  const [saves, loads] = data.axes.map((labels, n) => labels.filter((label) => visible.some((cell) => cell[STEPS[n]] === label)));
  const startsBlock = (labels, n) => n > 0 && stacks.get(labels[n]).framework !== stacks.get(labels[n - 1]).framework;
  const heading = (labels, n, scope) => {
    const stack = stacks.get(labels[n]);
    const [kind, ...version] = stack.title.split(" ");
    const library = [...(workloads.get(workload)?.libraries ?? []), "jax"].find((name) => stack.versions[name] && !stack.title.endsWith(` ${stack.versions[name]}`));
    const classes = [startsBlock(labels, n) && scope === "col" && "gap", stack.label === chosen?.[scope === "row" ? "save" : "load"] && "chosen"];
    return el("th", { scope, title: stack.summary, class: classes.filter(Boolean).join(" ") },
      el("small", {}, kind), " ", el("b", {}, version.join(" ")), library && el("small", { class: "under" }, `${libraryName(library)} ${stack.versions[library]}`));
  };
  const button = (cell) => {
    const [verdict, note] = colourOf(cell, workload);
    const name = `${stackName(cell.save)} to ${stackName(cell.load)}: ${data.labels[verdict]}${note && ` (${note})`}`;
    const attributes = { type: "button", id: `cell-${cell.number}`, class: verdict, title: name, "aria-label": name, "aria-pressed": String(cell === chosen), "data-save": cell.save, "data-load": cell.load };
    return el("button", { ...attributes, click: () => choose(cell) }, el("b", {}, mark(verdict)), el("small", {}, note));
  };
  const entry = (save, load, n) => el("td", { class: startsBlock(loads, n) && "gap" }, visible.includes(cellAt(save, load)) && button(cellAt(save, load)));
  const row = (save, n) => el("tr", { class: startsBlock(saves, n) && "gap" }, heading(saves, n, "row"), loads.map((load, m) => entry(save, load, m)));
  return [
    legendOf(visible.map((cell) => colourOf(cell, workload)[0])),
    table([el("td", { class: "corner" }, "save ↓ load →"), ...loads.map((_, n) => heading(loads, n, "col"))], saves.map(row), { class: "matrix", id: "matrix" }),
  ];
}

function drawGrids() {
  const chooseMove = ({ target }) => {
    const [saveOn, loadOn] = target.value === data.usualMove ? [] : Object.values(data.moves).find((moves) => target.value in moves)[target.value];
    go({ saveOn, loadOn });
  };
  const moves = [...new Set(data.cells.flatMap((cell) => cell.moves))];
  return [
    workloads.size > 0 && el("div", { class: "filters" },
      el("select", { id: "workload", "aria-label": "How you checkpoint", change: ({ target }) => go(withWorkload(target.value)) }, data.workloads.map(({ name, title }) => option(name, title))),
      el("select", { id: "move", "aria-label": "Resumed on", change: chooseMove }, moves.map((move) => option(move, `on ${data.moveNames[move]}`)))),
    hint(!workloads.size && "The worst that the change of versions does, and how many tests pass. ", "Rows save and columns load. Arrow keys move, and Enter chooses."),
    el("div", { id: "grid" }),
  ];
}

function updateGrids() {
  const workload = chosenWorkload();
  const cell = cellAt(state.save, state.load) ?? (data.cells.length === 1 ? data.cells[0] : undefined);
  const word = cell && workload && wordIn(cell, workload, moveIn(cell));
  const why = cell && el("p", { id: "chosen" }, word && badge(word), " ", link(toAnswer({ workload, save: cell.save, load: cell.load }), `The answer from ${stackName(cell.save)} to ${stackName(cell.load)}, with its reasons`));
  fill(byId("grid"), gridOf(workload, cell, ({ save, load }) => go({ workload, save, load, model: "" })), why, cell && cellDetails(cell));
  if (workload) [byId("workload").value, byId("move").value] = [workload, moveOn(chosenTopologies())];
  if (byId(`cell-${cell?.number}`)) centre(byId(`cell-${cell.number}`));
}

pages.set("grid", { menu: "Grids", title: () => "The grid", exists: () => data.cells.length > 0, draw: drawGrids, update: updateGrids });
