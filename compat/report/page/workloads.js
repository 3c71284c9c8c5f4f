// Draw the list of the ways to checkpoint, and the page of one of them.
const findingsFor = (name) => listedFindings().filter((finding) => finding.workloads?.includes(name));
const librariesUnder = ({ restsOn }) => [...new Set(Object.values(restsOn).flat())];

function drawWorkloads() {
  const row = (workload) => el("tr", {}, el("th", {}, workloadLink(workload.name)), el("td", {}, librariesUnder(workload).map(libraryName).join(", ")), el("td", {}, findingsFor(workload.name).length));
  return [hint("A workload is one ordinary way to checkpoint, measured with a small trainer of ours."), table(["Workload", "Its libraries", "Findings"], data.workloads.map(row), { class: "plain" })];
}

function drawWorkload() {
  const workload = workloads.get(state.workload);
  const { name, restsOn } = workload;
  const axes = Object.entries(restsOn).flatMap(([framework, names]) => names.filter((each) => parts.tables.sweeps[each].length).map((each) => [framework, each]));
  const title = (framework, library) => libraryName(library) + (library === framework ? "" : onFramework(workload, framework));
  const faults = parts.tables.faults.rows.filter((row) => row.workload === name);
  return [
    el("p", {}, "It rests on ", joined(librariesUnder(workload).map(libraryLink)), ". ", link(toAnswer({}), "Ask about your own versions"), ".", workload.hasModels && data.has.models && [" ", link({ at: "models" }, "See each model"), "."]),
    el("h2", {}, `The named stacks, on ${data.moveNames[moveOn(chosenTopologies())]}`),
    gridOf(name, cellAt(state.save, state.load), ({ save, load }) => go(toAnswer({ save, load, model: "" }))),
    axes.length > 0 && [el("h2", {}, "Every release against every release"), releasesHint(), axes.map(([framework, library], n) => releasesOnRequest(title(framework, library), name, framework, library, n === 0))],
    faults.length > 0 && [el("h2", {}, "Kills and damage"), faultTable(faults)],
    el("h2", {}, "Findings"),
    findingsFor(name).length ? findingList(findingsFor(name)) : el("p", {}, "None is known."),
  ];
}

pages.set("workloads", { menu: "Workloads", title: () => "Workloads", exists: () => workloads.size > 0, needs: () => ["findings"], draw: drawWorkloads });
pages.set("workload", { under: "workloads", title: () => workloads.get(state.workload).title, exists: () => Boolean(state.workload), key: () => state.workload, needs: () => ["findings", "tables"], draw: drawWorkload });
