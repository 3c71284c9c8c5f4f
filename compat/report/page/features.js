// Draw what each stack can hold, and which wrong targets each library refuses.
const GUARDS = {
  larger: "Target is larger",
  smaller: "Target is smaller",
  dtype: "Target has a narrower dtype",
  "extra-key": "Target has one key more",
  "missing-key": "Target has one key fewer",
};
const FEATURE_KINDS = { dtype: "Dtypes", leaf: "Leaves", scalar: "Python values", shape: "Shapes", key: "Keys", in: "Containers", mode: "Load targets", "save-format": "Formats", "save-option": "Options" };

function byStack(rows, name, text, heading) {
  const labels = data.stacks.map((stack) => stack.label).filter((label) => rows.some(([, entries]) => label in entries));
  const entry = (each) => {
    if (!each || (each.masked && each.state === "unsupported")) return el("td", { class: "none", title: "not compared" }, "·");
    return el("td", { class: each.state, title: data.labels[each.state] }, each.finding ? link(toFinding(each.finding), text(each)) : text(each));
  };
  const body = rows.map(([key, entries]) => el("tr", {}, el("th", { scope: "row" }, name(key)), labels.map((label) => entry(entries[label]))));
  return table(["Version", ...labels.map(heading)], body, { class: "by-stack" });
}

function featureTable(kind, rows) {
  const text = ({ state, passed, failed }) => `${mark(state)}${passed && failed ? ` ${passed}/${passed + failed}` : ""}`;
  const legend = legendOf(rows.flatMap(([, entries]) => Object.values(entries).map(({ state }) => state)));
  legend.append(el("span", { class: "none" }, "· not tried, or hidden by another failure"));
  return [legend, byStack(rows, (feature) => feature.slice(kind.length + 1), text, stackName)];
}

function guardTable([library, guards]) {
  const word = ({ state }) => `${mark(state)} ${state === "pass" ? "refused" : "not refused"}`;
  const heading = (label) => (stacks.get(label).versions[library] ? `${libraryName(library)} ${stacks.get(label).versions[library]}` : stackName(label));
  return el("div", { id: `guards-${library}` }, el("h3", {}, `Loaded by ${libraryName(library)}`), byStack(Object.entries(guards), (guard) => GUARDS[guard], word, heading));
}

function drawFeatures() {
  const { features, guards } = parts.tables;
  const kinds = [...Map.groupBy(Object.entries(features), ([feature]) => feature.split(":")[0])];
  return [
    hint("Saved and loaded with the same stack, through each of its formats. A fraction gives the cases with that feature that pass; the others need it together with something else."),
    kinds.map(([kind, rows]) => disclosure(FEATURE_KINDS[kind], () => featureTable(kind, rows), { open: kind === "dtype" && "" })),
    Object.keys(guards).length > 0 && [el("h2", {}, "Is a wrong target refused?"), hint("The target is wrong on purpose, so a refusal is the good outcome."), Object.entries(guards).map(guardTable)],
  ];
}

pages.set("features", { menu: "Dtypes", title: () => "What each version can hold", exists: () => data.has.features, needs: () => ["tables"], draw: drawFeatures });
