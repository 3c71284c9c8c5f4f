// Draw the sections that do not depend on the selection.
const GUARDS = {
  larger: "Target is larger",
  smaller: "Target is smaller",
  dtype: "Target has a narrower dtype",
  "extra-key": "Target has one key more",
  "missing-key": "Target has one key fewer",
};
const FEATURE_KINDS = { dtype: "Dtypes", leaf: "Leaves", scalar: "Python values", shape: "Shapes", key: "Keys", in: "Containers", mode: "Load targets", "save-format": "Formats", "save-option": "Options" };
const STAGES = { resolve: "refused by the resolver", install: "does not install", import: "resolves, then fails to import", backend: "resolves, then fails to start", save: "resolves, then fails to save", load: "resolves, then fails to load" };

function addTo(id, ...children) {
  byId(id).hidden = false;
  byId(id).append(el("div", {}, children));
}

function byStack(rows, name, text) {
  const labels = data.stacks.map((stack) => stack.label).filter((label) => rows.some(([, entries]) => label in entries));
  const entry = (each) => {
    if (!each || (each.masked && each.state === "unsupported")) return el("td", { class: "none", title: "not compared" }, "·");
    const shown = text(each);
    return el("td", { class: each.state, title: data.labels[each.state] }, each.finding ? link(toFinding(each.finding), shown) : shown);
  };
  const body = rows.map(([key, entries]) => el("tr", {}, el("th", { scope: "row" }, name(key)), labels.map((label) => entry(entries[label]))));
  return table(["Version", ...labels.map(stackName)], body, { class: "by-stack" });
}

function drawFeatures() {
  const text = ({ state, passed, failed }) => `${mark(state)}${passed && failed ? ` ${passed}/${passed + failed}` : ""}`;
  const kinds = Map.groupBy(Object.entries(data.features), ([feature]) => feature.split(":")[0]);
  for (const [kind, rows] of kinds) {
    const body = () => byStack(rows, (feature) => feature.slice(kind.length + 1), text);
    addTo("features", disclosure(FEATURE_KINDS[kind], body, { open: kind === "dtype" && "" }));
  }
  const guards = Object.entries(data.guards);
  const word = ({ state }) => `${mark(state)} ${state === "pass" ? "refused" : "not refused"}`;
  if (guards.length) addTo("guards", byStack(guards, (guard) => GUARDS[guard], word));
}

function drawDrift() {
  const verdict = ({ stage }) => (!stage ? "pass" : stage === "resolve" ? "unsupported" : "load-error");
  const outcome = (row) => STAGES[row.stage] ?? "works";
  const driftLine = (row) => el("li", {}, el("span", { class: `badge ${verdict(row)}` }, `${mark(verdict(row))} ${row.stage ?? "works"}`), el("div", {}, el("b", {}, row.group === "pair" ? `Orbax ${row.row} with JAX ${row.column}` : `${stackName(row.row)}, ${row.column}`), ` ${outcome(row)}`, row.detail && el("small", {}, row.detail)));
  const { pair = [], floating = [] } = Object.groupBy(data.drift, (row) => row.group);
  if (pair.length) {
    const [rows, columns] = ["row", "column"].map((axis) => [...new Set(pair.map((each) => each[axis]))]);
    const entry = (each) => el("td", { class: each && verdict(each), title: each && `${outcome(each)} ${each.detail}` }, each && `${mark(verdict(each))} ${each.stage === "resolve" ? "refused" : (each.stage ?? "works")}`);
    const body = rows.map((row) => el("tr", {}, el("th", { scope: "row" }, `Orbax ${row}`), columns.map((column) => entry(pair.find((each) => each.row === row && each.column === column)))));
    const failing = pair.filter((row) => verdict(row) === "load-error");
    addTo("drift", el("p", { class: "hint" }, "Each pair is resolved as of the later one's date. It works, the resolver refuses it, or it resolves and then fails at the stage shown."),
      table(["Versions", ...columns.map((column) => `JAX ${column}`)], body, { class: "by-stack" }),
      disclosure(`The errors of the ${failing.length} that resolve and then fail`, () => el("ul", { class: "lines" }, failing.map(driftLine))));
  }
  if (floating.length) addTo("drift", el("h3", {}, "With the other dependencies left floating"), el("ul", { class: "lines" }, floating.map(driftLine)));
}

function drawChanges() {
  if (!data.run.previous) return;
  const verdict = { new: "load-error", fixed: "pass", flaky: "changed" };
  const line = ({ change, title, finding, trainer, cells: where }) =>
    el("li", {}, el("span", { class: `badge ${verdict[change]}` }, change), el("div", {}, findings.has(finding) ? link(toFinding(finding), title) : trainer ? link({ at: "trainers" }, title) : title, el("small", {}, where)));
  addTo("changes", el("p", { class: "hint" }, `Compared with the run of ${data.run.previous}.`),
    data.changes.length ? el("ul", { class: "lines" }, data.changes.map(line)) : el("p", {}, "Nothing is new, fixed or flaky."));
}

function drawChecks() {
  const place = (check) => `${check.case} in ${stackName(check.load)} on ${onInWords(check.load_on, check.load)}`;
  const line = (check) => el("li", {}, badge(check.verdict), el("div", {}, el("b", {}, place(check)), el("small", {}, check.detail), resemblances(check)));
  if (data.checks.length) addTo("checks", el("ul", { class: "lines" }, data.checks.map(line)));
}

function drawInstall() {
  const commands = [
    ["pip install .", "in a checkout of ckpt-compat"],
    ["ckpt-compat ask --save old/uv.lock --load uv.lock", "these answers, for two lock files"],
    ["ckpt-compat run --save old/uv.lock --load uv.lock", "measure those very versions"],
    ["ckpt-compat check runs/exp7 --load uv.lock", "load a checkpoint of your own"],
  ];
  addTo("install", code(commands.map(([command, remark]) => `${command.padEnd(52)}# ${remark}`).join("\n"), "Install and run"));
}

function drawAbout() {
  const { run } = data;
  const about = {
    Started: run.started,
    Seed: run.seed == null ? "" : String(run.seed),
    Platform: run.platform,
    Size: `${plural(run.results, "result")} in ${plural(data.cells.length, "cell")}`,
    "ckpt-compat": run.version,
    Limits: "CPU devices on one machine, small arrays and a local file system. Nothing here speaks for GPUs, TPUs, object stores, or what was not tried. A killed process is not a power cut: what it had written reaches the disk.",
    "Stale expectations": data.stale.map(({ id, where }) => `${id} (${where})`).join("; "),
    ...Object.fromEntries(data.stacks.map((stack) => [stack.title, `${stack.error ?? stack.summary}. Commands call it ${stack.label}.`])),
  };
  addTo("about", facts(about));
}
