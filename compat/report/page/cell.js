// Show one cell of the grid: its history, its answer for each move, its results and the layout of one leaf.
const RESULTS_SHOWN = 8;

function choiceButton(id, shown, name, chosen, changes) {
  const attributes = { type: "button", id, class: shown[0], title: name, "aria-label": `${name}: ${data.labels[shown[0]]}`, "aria-pressed": String(chosen) };
  return el("td", {}, el("button", { ...attributes, click: () => go(changes) }, `${mark(shown[0])} ${shown[1]}`));
}

const frameworkIn = (cell, step) => stacks.get(cell[step]).frameworks[0];
const moveInWords = (cell, on) => STEPS.map((step) => onInWords(on[`${step}On`], frameworkIn(cell, step))).join(" → ");
const wordIn = (cell, workload, move) => cell.words[workload]?.[Math.max(0, cell.moves.indexOf(move))];
const familyIn = (cell) => STEPS.map((step) => frameworkIn(cell, step)).join("-");
const topologiesIn = (cell) => chosenTopologies(STEPS.map((step) => frameworkIn(cell, step)));
const moveIn = (cell) => moveOn(topologiesIn(cell));

function sortedTopologies(topologies) {
  return [...new Set(topologies)].filter(Boolean).sort((a, b) => countsOf(a)[0] - countsOf(b)[0] || countsOf(a)[1] - countsOf(b)[1]);
}

function workloadTable(cell) {
  const moves = Object.entries(data.moves[familyIn(cell)] ?? {}).filter(([move]) => cell.moves.includes(move));
  const row = ({ name, title }) => el("tr", {}, el("th", { scope: "row" }, title), moves.map(([move, [saveOn, loadOn]]) => {
    const word = wordIn(cell, name, move);
    const changes = toAnswer({ workload: name, framework: "", model: "", save: cell.save, load: cell.load, saveOn, loadOn });
    if (word === "unsupported") return el("td", { class: "none", title: "not in these versions" }, "·");
    return choiceButton(`move-${name}-${move}`, [word, data.labels[word]], `${title}, on ${data.moveNames[move]}`, name === chosenWorkload() && move === moveIn(cell), changes);
  }));
  return table(["Resumed on", ...moves.map(([move]) => data.moveNames[move])], data.workloads.filter(({ name }) => name in cell.words).map(row), { class: "topologies" });
}

function topologyTable(cell) {
  const [saves, loads] = [0, 1].map((n) => sortedTopologies(Object.keys(cell.byTopologies).map((pair) => pair.split(" ")[n])));
  const entry = (saveOn, loadOn) => {
    const summary = cell.byTopologies[`${saveOn} ${loadOn}`];
    if (!summary) return el("td", { class: "none", title: "not run" }, "·");
    const chosen = String([saveOn, loadOn]) === String(topologiesIn(cell));
    const changes = chosen ? { saveOn: "", loadOn: "" } : { saveOn, loadOn };
    return choiceButton(`move-${saveOn}-${loadOn}`, [summary.state, summary.score], moveInWords(cell, { saveOn, loadOn }), chosen, changes);
  };
  const body = saves.map((saveOn) => el("tr", {}, el("th", { scope: "row" }, onInWords(saveOn, frameworkIn(cell, "save"))), loads.map((loadOn) => entry(saveOn, loadOn))));
  return table(["save ↓ load →", ...loads.map((loadOn) => onInWords(loadOn, frameworkIn(cell, "load")))], body, { class: "topologies" });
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

function layout(cell, subject) {
  const [before, after] = subject.layout.sides;
  const pictures = [layoutPicture(before, `saved on ${onInWords(subject.saveOn, frameworkIn(cell, "save"))}`), el("span", { class: "arrow" }, "→"), layoutPicture(after, `loaded on ${onInWords(subject.loadOn, frameworkIn(cell, "load"))}`)];
  return [el("p", {}, el("code", {}, subject.layout.leaf)), el("div", { class: "layout" }, pictures), hint("Each block gives the devices that hold it, and its shade alternates by process.")];
}

function resultLine(cell, { subject, verdict, detail, names }) {
  const about = el("span", {}, el("b", {}, `${moveInWords(cell, subject)}: `), subject.about);
  return disclosure([badge(verdict), about], () => [
    hint(`Its name in results.json is ${subject.id}.`),
    detail && el("pre", { class: "wrap" }, detail),
    names.map((id) => el("p", {}, findingLink(id))),
    subject.layout && layout(cell, subject),
  ], { class: "result" });
}

// Return the results of the chosen workload and move, worst first. A run without workloads goes by exact topologies.
function chosenResults(cell) {
  const { rows, subjects, outcomes } = parts.results;
  const all = Array.from({ length: rows[cell.number].length / 2 }, (_, n) => {
    const [verdict, detail, names] = outcomes[rows[cell.number][2 * n + 1]];
    return { subject: subjects[rows[cell.number][2 * n]], verdict, detail, names };
  });
  const fits = ({ saveOn, loadOn }) => !state.saveOn || (cell.summary ? String([saveOn, loadOn]) === String(topologiesIn(cell)) : moveBetween(saveOn, loadOn) === moveIn(cell));
  const rank = (row) => [...WORST_FIRST, "harness-error", "pass", "refused", "unsupported"].indexOf(row.verdict);
  return all.filter(({ subject }) => fits(subject)).sort((a, b) => rank(a) - rank(b));
}

function singleResults(cell) {
  const rows = chosenResults(cell);
  const own = rows.filter(({ subject }) => cell.summary || subject.workload === chosenWorkload());
  const [first, rest] = [own.slice(0, RESULTS_SHOWN), rows.filter((row) => !own.slice(0, RESULTS_SHOWN).includes(row))];
  const blocks = (row) => (row.subject.layout?.sides ?? [[]]).reduce((product, side) => product * Math.min(side.length, 8), 1);
  const interest = (row) => blocks(row) * (row.subject.saveOn === row.subject.loadOn ? 1 : 64);
  const example = rows.reduce((best, row) => (interest(row) > (best ? interest(best) : 0) ? row : best), null);
  const lines = (some) => some.map((row) => resultLine(cell, row));
  return [
    lines(first),
    rest.length > 0 && disclosure(`${plural(rest.length, "more result")}, of every kind`, () => lines(rest), { class: "more" }),
    example && [el("h3", {}, "One array of a test, on each side"), layout(cell, example.subject)],
  ];
}

function cellDetails(cell) {
  const past = [...cell.history, cell.shown[data.usualMove][0]].map((verdict, n) =>
    el("span", { class: `badge ${verdict}`, title: `${data.history[n] ?? "this run"}: ${data.labels[verdict]}` }, mark(verdict)));
  return el("section", { id: "cell" },
    el("h2", {}, `${stackName(cell.save)} → ${stackName(cell.load)}`),
    hint(`Saved by ${stacks.get(cell.save).summary}. Loaded by ${stacks.get(cell.load).summary}.`),
    cell.history.length > 0 && el("p", { class: "history" }, "The worst answer of each run, oldest first: ", past),
    cell.summary ? [el("h3", {}, "Tests that pass, of those run"), topologyTable(cell)] : [el("h3", {}, "The answer for each workload and move"), workloadTable(cell)],
    cell.hasResults && disclosure("The single results, worst first", () => singleResults(cell), { id: "results", needs: ["results"], open: Boolean(cell.summary) && "" }));
}
