// Draw the list of libraries with the versions that work together, and the page of one library.
const STAGES = { resolve: "refused by the resolver", install: "does not install", import: "resolves, then fails to import", backend: "resolves, then fails to start", save: "resolves, then fails to save", load: "resolves, then fails to load" };

const workloadsOn = (name) => data.workloads.flatMap((workload) => Object.keys(workload.restsOn).filter((framework) => workload.restsOn[framework].includes(name)).map((framework) => [workload, framework]));
const findingsOf = (name) => listedFindings().filter((finding) => name in (finding.libraries ?? {}));

function driftTables() {
  const verdict = ({ stage }) => (!stage ? "pass" : stage === "resolve" ? "unsupported" : "load-error");
  const outcome = (row) => STAGES[row.stage] ?? "works";
  const what = (row) => (row.group === "pair" ? `Orbax ${row.row} with JAX ${row.column}` : `${stackName(row.row)}, ${row.column}`);
  const lines = (rows) => el("ul", { class: "lines" }, rows.map((row) =>
    el("li", {}, badge(verdict(row), row.stage ?? "works"), el("div", {}, el("b", {}, what(row)), ` ${outcome(row)}`, row.detail && el("small", {}, row.detail)))));
  const { pair = [], floating = [] } = Object.groupBy(parts.tables.drift, (row) => row.group);
  const [rows, columns] = ["row", "column"].map((axis) => [...new Set(pair.map((each) => each[axis]))]);
  const entry = (each) => el("td", { class: each && verdict(each), title: each && `${outcome(each)} ${each.detail}` }, each && `${mark(verdict(each))} ${each.stage === "resolve" ? "refused" : (each.stage ?? "works")}`);
  const body = rows.map((row) => el("tr", {}, el("th", { scope: "row" }, `Orbax ${row}`), columns.map((column) => entry(pair.find((each) => each.row === row && each.column === column)))));
  const failing = pair.filter((row) => verdict(row) === "load-error");
  return [
    pair.length > 0 && [
      el("h2", {}, "Which versions work together"),
      hint("Each pair is resolved as of the later one's date. It works, the resolver refuses it, or it resolves and then fails at the stage shown."),
      table(["Versions", ...columns.map((column) => `JAX ${column}`)], body, { class: "by-stack" }),
      disclosure(`The errors of the ${failing.length} that resolve and then fail`, () => lines(failing)),
    ],
    floating.length > 0 && [el("h2", {}, "With the other dependencies left floating"), lines(floating)],
  ];
}

function drawLibraries() {
  const row = (name) => el("tr", {}, el("th", {}, libraryLink(name)), el("td", {}, parts.tables.sweeps[name][0]?.extent ?? "In the named stacks only."), el("td", {}, findingsOf(name).length));
  const shown = [...libraries.keys()].filter((name) => parts.tables.sweeps[name].length || findingsOf(name).length);
  return [table(["Library", "What was measured", "Findings"], shown.map(row), { class: "plain" }), driftTables()];
}

function drawLibrary() {
  const name = state.library;
  const sweeps = parts.tables.sweeps[name];
  const line = (what, why) => el("li", {}, el("div", {}, el("b", {}, what), el("small", {}, why)));
  const troubles = sweeps.flatMap(({ broken, misfits }) => [
    ...broken.map(([version, error]) => line(`${version} does not install or import, even as of its own day`, error)),
    ...misfits.map(([what, then]) => line(what, then)),
  ]);
  const used = sweeps.length ? workloadsOn(name).sort(([a], [b]) => (b.libraries[0] === name) - (a.libraries[0] === name)) : [];
  return [
    el("p", {}, sweeps[0]?.extent ?? "It was measured in the named stacks only."),
    used.length > 0 && [el("h2", {}, "Every release against every release"), releasesHint(), used.map(([workload, framework], n) => releasesOnRequest(workload.title + onFramework(workload, framework), workload.name, framework, name, n === 0))],
    troubles.length > 0 && [el("h2", {}, "Releases that do not work beside others"), el("ul", { class: "lines" }, troubles)],
    el("h2", {}, "Findings"),
    findingsOf(name).length ? findingList(findingsOf(name)) : el("p", {}, "None is known."),
  ];
}

pages.set("libraries", { menu: "Libraries", title: () => "Libraries", exists: () => data.has.libraries, needs: () => ["tables", "findings"], draw: drawLibraries });
pages.set("library", { under: "libraries", title: () => libraryName(state.library), exists: () => Boolean(state.library), key: () => state.library, needs: () => ["tables", "findings"], draw: drawLibrary });
