// Read the selection from the URL, and redraw the parts that depend on what changed.
const drawnFor = {};
const pathOptions = drawLegend();
const usualCell = cellAt("0.6", "0.11") ?? data.cells[0];

function whenChanged(name, fields, draw) {
  const key = JSON.stringify(fields.map((field) => state[field]));
  if (drawnFor[name] !== key) draw();
  drawnFor[name] = key;
}

function show() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const field of FIELDS) state[field] = given.get(field) ?? "";
  state.save ||= usualCell?.save ?? "";
  state.load ||= usualCell?.load ?? "";
  if (!(state.path in data.paths)) state.path = "";
  const focused = document.activeElement?.id;
  whenChanged("grid", ["path"], drawGrid);
  whenChanged("move", ["save", "load", "saveOn", "loadOn"], () => [showQuestion, showAnswer, showCell].forEach((draw) => draw()));
  markChosenCell();
  showFindings();
  setOptions("path", pathOptions);
  setOptions("verdict", [["", "any verdict"], ...WORST_FIRST.filter((v) => data.findings.some((f) => f.verdict === v)).map((v) => [v, data.labels[v]])]);
  if (byId("q").value !== state.q) byId("q").value = state.q;
  byId("here").checked = Boolean(state.here);
  if (focused) byId(focused)?.focus({ preventScroll: true });
  const target = byId(state.at === "finding" || (!state.at && !drawnFor.once) ? `finding-${state.finding}` : state.at);
  target?.scrollIntoView();
  target?.querySelector(":scope > summary")?.focus({ preventScroll: true });
  drawnFor.once = true;
}

for (const id of ["save", "saveOn", "load", "loadOn", "path", "verdict"]) {
  byId(id).addEventListener("change", ({ target }) => go({ [id]: target.value }));
}
byId("here").addEventListener("change", ({ target }) => go({ here: target.checked ? "1" : "" }));
byId("q").addEventListener("input", ({ target }) => go({ q: target.value }, true));
addEventListener("hashchange", show);
addEventListener("popstate", show);
for (const draw of [drawChecks, drawChanges, drawFeatures, drawDrift, drawAbout]) draw();
for (const id of ["question", "grid", "findings"]) byId(id).hidden = !data.cells.length;
show();
const sections = [...document.querySelectorAll("section[data-name]:not([hidden])")];
fill(byId("sections"), sections.map((section) => link({ at: section.id }, section.dataset.name)));
