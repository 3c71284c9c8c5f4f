// Draw the page of one finding: what it is, what to do, and how to see it with the libraries alone.
const CAUSES = {
  version: "the change of version",
  both: "a change of version and devices together",
  topology: "a change of devices",
  export: "the export from one framework",
  load: "the load in the other framework",
  save: "the save, before any export",
  stack: "those versions themselves, with nothing changed",
  stop: "a save that was killed, or that filled the disk",
  damage: "a file that was damaged after the save",
  undetermined: "not determined",
};

const textOf = (number) => parts.examples.texts[number].map((each) => parts.examples.definitions[each]).join("\n\n\n");

const resemblances = ({ resembles = [], is_sure: isSure }) => resembles.filter((id) => findings.has(id)).map((id) =>
  el("p", {}, isSure && id === resembles[0] ? "This error matches the known finding " : "This error may be ", findingLink(id), ". ", withCode(findings.get(id).advice)));

function fileBlocks(files, open) {
  return Object.entries(files).map(([name, number], n) =>
    open && n === 0 ? code(textOf(number), name) : disclosure(el("code", {}, name), () => code(textOf(number), name)));
}

function reproduction({ id, example }) {
  const name = `reproduce-${id}.sh`;
  const script = new Blob(example.download.map(textOf), { type: "text/x-shellscript" });
  const files = Object.values(example.files);
  return [
    el("h2", {}, "See it with the libraries alone"),
    el("p", {}, el("a", { class: "download", href: URL.createObjectURL(script), download: name }, "Download the reproduction"), " and run ", el("code", {}, `sh ${name}`), ". It needs only uv, which installs both sets of versions."),
    fileBlocks(example.files, files.length === 1 && textOf(files[0]).split("\n").length <= 61),
  ];
}

function whatHappens(finding) {
  const { example } = finding;
  const workload = finding.workloads?.find((name) => name in (cellAt(example.save, example.load)?.words ?? {})) ?? "";
  const toItsAnswer = toAnswer({ workload, framework: "", model: "", save: example.save, load: example.load, saveOn: "", loadOn: "" });
  return [
    el("h2", {}, "What happens"),
    el("p", {}, cellAt(example.save, example.load) ? link(toItsAnswer, example.move) : example.move),
    el("pre", { class: "wrap" }, example.detail),
    resemblances(finding),
    example.traceback && disclosure("Traceback", () => el("pre", { tabindex: 0 }, example.traceback)),
    example.source && disclosure("The smallest case", () => code(example.source, "What was saved, and what it was loaded into")),
    example.download.length > 0 && reproduction(finding),
  ];
}

function whatToDo(finding) {
  const untested = finding.hasWorkaround ? "It was not verified in this run." : finding.nature !== "common" && "No test runs this advice.";
  return [
    el("h2", {}, "What to do"),
    el("p", {}, withCode(finding.advice) ?? (!finding.verified && !finding.cures && "No workaround is known.")),
    finding.needsFault ? sealedWayOut(finding)
      : finding.verified ? [hint(`This code is tested in the named sets of versions, not in every release. It passed when ${finding.verified}.`), fileBlocks(finding.workaround, false)] : finding.advice && hint(untested),
    cureBlocks(finding.cures),
  ];
}

function whereItWasSeen(finding) {
  const upstream = finding.upstream && el("a", { href: finding.upstream, rel: "noreferrer" }, finding.upstream);
  return [
    el("h2", {}, "Where it was seen"),
    facts({
      "Measured range": finding.measuredRange?.map((line) => el("div", {}, line)),
      "Seen in this run": finding.where || "no",
      Cause: finding.causes?.map((cause) => CAUSES[cause]).join("; "),
      "First changed in": finding.first_changed,
      Libraries: joined(Object.keys(finding.libraries ?? {}).map(libraryLink)),
      Workloads: joined((finding.workloads ?? []).filter((name) => workloads.has(name)).map(workloadLink), "; "),
      Upstream: upstream || (finding.nature === "fault" && "No report of it was found."),
      Id: finding.id,
    }),
    finding.report && disclosure("The text of a report, ready to file", () => code(finding.report, "Markdown"), { class: "report" }),
  ];
}

function drawFinding() {
  const finding = findings.get(state.finding);
  return el("article", { id: `finding-${finding.id}` },
    el("p", {}, badge(finding.state), tagsOf(finding, data.natures[finding.nature])),
    finding.reason && el("p", {}, withCode(finding.reason)),
    finding.pitfall && hint("Many people write this, but the library does not document it, or warns against it."),
    facts({ When: finding.range, "How to tell": withCode(finding.tell) }),
    whatToDo(finding),
    whereItWasSeen(finding),
    finding.example && whatHappens(finding));
}

pages.set("finding", {
  under: "findings",
  title: () => findings.get(state.finding).title,
  exists: () => Boolean(state.finding),
  key: () => state.finding,
  needs: () => ["findings", "examples", "tables"],
  draw: drawFinding,
});
