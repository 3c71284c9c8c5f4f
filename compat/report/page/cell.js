// Show the chosen cell: its history, its answer for each move, its results and the layout of one leaf.
const RESULTS_SHOWN = 8;

function choiceButton(id, shown, name, chosen, changes) {
  const attributes = { type: "button", id, class: shown[0], title: name, "aria-label": `${name}: ${data.labels[shown[0]]}`, "aria-pressed": String(chosen) };
  return el("td", {}, el("button", { ...attributes, click: () => go(changes) }, `${mark(shown[0])} ${shown[1]}`));
}

function workloadTable() {
  const family = familyOf(pairsOf(state)[0]);
  const moves = Object.entries(data.moves[family]);
  const byMove = moves.map(([move]) => answersOf(state, move));
  const row = (workload) => el("tr", {}, el("th", { scope: "row" }, workload.title), moves.map(([move, [saveOn, loadOn]], n) => {
    const { word, absent } = byMove[n].get(workload.name);
    const chosen = workload.name === state.workload && move === chosenMove();
    const changes = { workload: workload.name, saveOn, loadOn, match: "", at: "question" };
    if (absent) return el("td", { class: "none", title: "not in these versions" }, "·");
    return choiceButton(`move-${workload.name}-${move}`, [word, data.labels[word]], `${workload.title}, on ${data.moveNames[move]}`, chosen, changes);
  }));
  const rows = data.workloads.filter(({ name }) => byMove[0].has(name)).map(row);
  return table(["Resumed on", ...moves.map(([move]) => data.moveNames[move])], rows, { class: "topologies", keydown: moveFocus });
}

function topologyTable(cell) {
  const [saves, loads] = [0, 1].map((n) => sortedTopologies(Object.keys(cell.byTopologies).map((pair) => pair.split(" ")[n])));
  const entry = (saveOn, loadOn) => {
    const summary = cell.byTopologies[`${saveOn} ${loadOn}`];
    if (!summary) return el("td", { class: "none", title: "not run" }, "·");
    const chosen = saveOn === state.saveOn && loadOn === state.loadOn;
    const changes = chosen ? { saveOn: "", loadOn: "" } : { saveOn, loadOn };
    return choiceButton(`move-${saveOn}-${loadOn}`, [summary.state, summary.score], moveInWords({ saveOn, loadOn }), chosen, changes);
  };
  const body = saves.map((saveOn) => el("tr", {}, el("th", { scope: "row" }, onInWords(saveOn, state.save)), loads.map((loadOn) => entry(saveOn, loadOn))));
  return table(["save ↓ load →", ...loads.map((loadOn) => onInWords(loadOn, state.load))], body, { class: "topologies", keydown: moveFocus });
}

function layoutPicture(blocks, caption) {
  const [rows, columns] = [0, 1].map((axis) => Math.max(...blocks.map((block) => block[axis])) + 1);
  const [width, height] = [Math.max(168 / columns, 19), Math.max(112 / rows, 14)];
  const shapes = blocks.flatMap(([row, column, devices, process]) => {
    const all = devices.join(" ");
    const text = all.length * 6 < width ? all : `${devices[0]}+`;
    const box = { x: column * width + 1, y: row * height + 1, width: width - 2, height: height - 2, rx: 2 };
    return [
      el("rect", { ...box, class: `process${process % 2}` }, el("title", {}, `devices ${all}`)),
      el("text", { x: (column + 0.5) * width, y: (row + 0.5) * height + 3.5 }, text),
    ];
  });
  const size = { width: columns * width, height: rows * height, viewBox: `0 0 ${columns * width} ${rows * height}` };
  const picture = el("svg", { ...size, role: "img", "aria-label": `${caption}, in ${rows} by ${columns} blocks` }, shapes);
  return el("figure", {}, picture, el("figcaption", {}, caption));
}

function layout(subject) {
  const [before, after] = subject.layout.sides;
  const pictures = [layoutPicture(before, `saved on ${onInWords(subject.saveOn, state.save)}`), el("span", { class: "arrow" }, "→"), layoutPicture(after, `loaded on ${onInWords(subject.loadOn, state.load)}`)];
  const hint = "Each block gives the devices that hold it, and its shade alternates by process.";
  return [el("p", {}, el("code", {}, subject.layout.leaf)), el("div", { class: "layout" }, pictures), el("p", { class: "hint" }, hint)];
}

function resultLine({ subject, verdict, detail, names }) {
  const about = el("span", {}, el("b", {}, `${moveInWords(subject)}: `), subject.about);
  return disclosure([badge(verdict), about], () => [
    el("p", { class: "hint" }, `Its name in results.json is ${subject.id}.`),
    detail && el("pre", { class: "wrap" }, detail),
    names.map((id) => el("p", {}, link(toFinding(id), findings.get(id).title))),
    subject.layout && layout(subject),
  ], { class: "result" });
}

// Tell whether a result is of the chosen workload and move. A run without workloads is filtered by exact topologies.
function isChosen({ subject }, cell) {
  if (cell.summary) return STEPS.every((step) => !state[`${step}On`] || subject[`${step}On`] === state[`${step}On`]);
  const fits = !state.saveOn || moveBetween(subject.saveOn, subject.loadOn) === chosenMove();
  return fits && (!state.workload || subject.workload === state.workload);
}

function showCell() {
  const cell = cellAt(state.save, state.load);
  byId("cell").hidden = !cell?.rows.length;
  if (byId("cell").hidden) return;
  const rank = (row) => [...WORST_FIRST, "harness-error", "pass", "refused", "unsupported"].indexOf(row.verdict);
  const rows = rowsOf(cell).filter((row) => isChosen(row, cell)).sort((a, b) => rank(a) - rank(b));
  const blocks = (row) => (row.subject.layout?.sides ?? [[]]).reduce((product, side) => product * Math.min(side.length, 8), 1);
  const interest = (row) => blocks(row) * (row.subject.saveOn === row.subject.loadOn ? 1 : 64);
  const example = rows.reduce((best, row) => (interest(row) > (best ? interest(best) : 0) ? row : best), null);
  const past = [...cell.history, cell.shown[data.usualMove][0]].map((verdict, n) =>
    el("span", { class: `badge ${verdict}`, title: `${data.history[n] ?? "this run"}: ${data.labels[verdict]}` }, mark(verdict)));
  const [first, rest] = cell.summary ? [rows.slice(0, RESULTS_SHOWN), rows.slice(RESULTS_SHOWN)] : [[], rows];
  const more = first.length ? `${rest.length} more` : `${plural(rest.length, "single result")}, worst first${state.workload ? "" : ", edge cases included"}`;
  fill(
    byId("cell"),
    el("h2", {}, `${stackName(cell.save)} → ${stackName(cell.load)}`),
    el("p", { class: "hint" }, `Saved by ${stacks.get(cell.save).summary}. Loaded by ${stacks.get(cell.load).summary}.`),
    cell.history.length > 0 && el("p", { class: "history" }, "History, oldest first: ", past),
    el("div", { class: "columns" },
      el("div", {}, cell.summary ? [el("h3", {}, "Tests that pass, of those run"), topologyTable(cell)] : [el("h3", {}, "The answer for each move"), workloadTable()]),
      example && el("div", {}, el("h3", {}, "One array of a test, on each side"), layout(example.subject))),
    first.length > 0 && [el("h3", {}, `${plural(rows.length, "result")}, worst first`), first.map(resultLine)],
    rest.length > 0 && disclosure(more, () => rest.map(resultLine), { class: "more" }),
  );
}
