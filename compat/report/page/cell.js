// One cell: its history, its topology grid, and its results with the layout of a leaf.
const RESULTS_SHOWN = 12;

function topologyGrid(cell, rows) {
  const [saves, loads] = ["saveOn", "loadOn"].map((side) => sortedTopologies(rows.map((row) => row.subject[side])));
  const groups = Map.groupBy(rows, ({ subject }) => `${subject.saveOn} ${subject.loadOn}`);
  const moved = new Set([...cell.breaks, ...cell.reshards]);
  const entry = (saveOn, loadOn) => {
    const group = groups.get(`${saveOn} ${loadOn}`);
    if (!group) return el("td", { class: "none", title: "not run" }, "·");
    const passed = group.filter((row) => row.verdict === "pass").length;
    const broken = group.filter((row) => !row.names.length || row.names.some((id) => moved.has(id)));
    const unknown = group.some((row) => row.verdict === "harness-error") && "harness-error";
    const verdict = worst(broken.map((row) => row.verdict)) ?? (unknown || (passed ? "pass" : "unsupported"));
    const chosen = saveOn === state.saveOn && loadOn === state.loadOn;
    const click = () => go(chosen ? { saveOn: "", loadOn: "" } : { saveOn, loadOn });
    const name = `${saveOn} to ${loadOn}: ${data.labels[verdict]}, ${passed} of ${group.length} pass`;
    const attributes = { type: "button", id: `move-${saveOn}-${loadOn}`, class: verdict, title: name, "aria-label": name };
    return el("td", {}, el("button", { ...attributes, "aria-pressed": String(chosen), click }, `${mark(verdict)} ${passed}/${group.length}`));
  };
  const body = saves.map((saveOn) => el("tr", {}, el("th", { scope: "row" }, saveOn), loads.map((loadOn) => entry(saveOn, loadOn))));
  return table(["save ↓ load →", ...loads], body, { class: "topologies", keydown: moveFocus });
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
  const pictures = [layoutPicture(before, `saved on ${subject.saveOn}`), el("span", { class: "arrow" }, "→"), layoutPicture(after, `loaded on ${subject.loadOn}`)];
  const hint = "Each block gives the devices that hold it, and its shade alternates by process.";
  return [el("p", {}, el("code", {}, subject.layout.leaf)), el("div", { class: "layout" }, pictures), el("p", { class: "hint" }, hint)];
}

function resultLine({ subject, verdict, detail, names }) {
  const label = el("span", { class: `badge ${verdict}` }, `${mark(verdict)} ${verdict}`);
  const about = el("span", {}, el("b", {}, `${subject.saveOn} → ${subject.loadOn} `), subject.about ?? subject.id);
  return disclosure([label, about], () => [
    el("p", { class: "hint" }, `${subject.kind} ${subject.id}`),
    detail && el("pre", { class: "wrap" }, detail),
    names.map((id) => el("p", {}, link(toFinding(id), findings.get(id).title))),
    subject.layout && layout(subject),
  ], { class: "result" });
}

function showCell() {
  const cell = cellAt(state.save, state.load);
  byId("cell").hidden = !cell?.rows.length;
  if (byId("cell").hidden) return;
  const all = rowsOf(cell);
  const rank = (row) => [...WORST_FIRST, "harness-error", "pass", "refused", "unsupported"].indexOf(row.verdict);
  const rows = all.filter(isChosen).sort((a, b) => rank(a) - rank(b));
  const blocks = (row) => (row.subject.layout?.sides ?? [[]]).reduce((product, side) => product * Math.min(side.length, 8), 1);
  const interest = (row) => blocks(row) * (row.subject.saveOn === row.subject.loadOn ? 1 : 64);
  const drawn = rows.reduce((best, row) => (interest(row) > (best ? interest(best) : 0) ? row : best), null);
  const past = [...cell.history, cell.state].map((verdict, n) =>
    el("span", { class: `badge ${verdict}`, title: `${data.history[n] ?? "this run"}: ${data.labels[verdict]}` }, mark(verdict)));
  const rest = rows.slice(RESULTS_SHOWN);
  fill(
    byId("cell"),
    el("h2", {}, `${stackName(cell.save)} → ${stackName(cell.load)}`),
    el("p", { class: "hint" }, `Saved by ${stacks.get(cell.save).summary}. Loaded by ${stacks.get(cell.load).summary}.`),
    el("p", { class: "history" }, "History, oldest first: ", past),
    el("div", { class: "columns" },
      el("div", {}, el("h3", {}, "By topology: tests that pass, of those run"), topologyGrid(cell, all.filter((row) => row.subject.counted && row.verdict !== "unsupported"))),
      drawn && el("div", {}, el("h3", {}, "One leaf, on each side"), layout(drawn.subject))),
    el("h3", {}, `${plural(rows.length, "result")}, worst first`),
    rows.slice(0, RESULTS_SHOWN).map(resultLine),
    rest.length > 0 && disclosure(`${rest.length} more`, () => rest.map(resultLine), { class: "more" }),
  );
}
