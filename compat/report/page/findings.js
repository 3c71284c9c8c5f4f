// The findings, by cause, and the search that takes a pasted error.
const CAUSES = {
  version: "The change of version",
  both: "A change of version and topology together",
  topology: "A change of topology",
  export: "Across frameworks: the export",
  load: "Across frameworks: the load",
  save: "Across frameworks: the native save",
  stack: "The stack itself, with nothing changed",
  guard: "Guard rails: a wrong target is not refused",
  undetermined: "Undetermined",
};
const wordsOf = (text) => text.toLowerCase().match(/[\p{L}_]+|\d+(\.\d+)*/gu) ?? [];
// Numbers differ from one paste to the next.
const phrasesOf = (text) => wordsOf(text).filter((word) => !/^\d/.test(word)).map((_, n, all) => all.slice(n, n + 3)).filter((three) => three.length === 3).map(String);

function mainCause(finding) {
  if (finding.guard) return "guard";
  const counts = [...Map.groupBy(finding.places, (place) => place[2])].filter(([cause]) => cause !== "undetermined");
  return counts.sort((a, b) => b[1].length - a[1].length)[0]?.[0] ?? "undetermined";
}

const searchable = data.findings.map((finding) => {
  const errors = [finding.example.detail, ...finding.wordings];
  const text = [finding.id, finding.title, finding.reason, finding.where, ...finding.needs, ...errors].join(" ").toLowerCase();
  return { finding, text, phrases: new Set(errors.flatMap(phrasesOf)), cause: mainCause(finding) };
});

function search(query) {
  const words = wordsOf(query);
  const exact = searchable.filter(({ text }) => words.every((word) => text.includes(word)));
  if (exact.length) return exact;
  const pasted = [...new Set(phrasesOf(query))];
  const scores = searchable.map(({ phrases }) => pasted.filter((phrase) => phrases.has(phrase)).length);
  return searchable.filter((_, n) => scores[n] >= Math.max(1, 0.75 * Math.max(...scores)));
}

function filesShown(files, open) {
  return Object.entries(files).map(([name, text], n) =>
    open && n === 0 ? code(text, name) : disclosure(el("code", {}, name), () => code(text, name)));
}

const workaroundCode = (finding) => filesShown(finding.workaround, true);

function findingBody(finding) {
  const { example } = finding;
  const causes = [...Map.groupBy(finding.places, (place) => place[2])].map(([cause, places]) => `${CAUSES[cause]} (${plural(places.length, "cell")})`);
  const facts = {
    Where: finding.where,
    Cause: causes.join("; "),
    Needs: finding.needs.join(", "),
    "First changed in": finding.first_changed,
    Upstream: finding.upstream && el("a", { href: finding.upstream, rel: "noreferrer" }, finding.upstream),
    Link: link(toFinding(finding.id), finding.id),
  };
  const move = `${stackName(example.save)} on ${example.save_on} → ${stackName(example.load)} on ${example.load_on}`;
  return [
    finding.reason && el("p", {}, finding.reason),
    finding.pitfall && el("p", { class: "hint" }, "A pitfall: many people write this, but the library does not document it or warns against it. It is no fault of the library."),
    el("dl", {}, Object.entries(facts).map(([name, value]) => value && [el("dt", {}, name), el("dd", {}, value)])),
    el("h4", {}, "What happens"),
    el("p", {}, link({ save: example.save, load: example.load, saveOn: "", loadOn: "", at: "question" }, move)),
    el("pre", { class: "wrap" }, example.detail),
    example.traceback && disclosure("Traceback", () => el("pre", {}, example.traceback)),
    finding.source && code(finding.source, `The smallest case: ${finding.route}`),
    example.commands.length > 0 && [
      el("h4", {}, "See it with the libraries alone"),
      filesShown(example.files, false),
      code(example.commands.join("\n"), "Put the files above in one folder, then"),
    ],
    el("h4", {}, "Workaround"),
    finding.verified
      ? [el("p", {}, `This code ran and passed when ${finding.verified}. Elsewhere, none is known.`), workaroundCode(finding)]
      : el("p", {}, "None is known."),
  ];
}

function findingCard(finding) {
  const tags = [!finding.expected && "unexpected", finding.flaky && "flaky", finding.pitfall && "pitfall", finding.verified && "workaround"];
  const title = el("span", {}, el("b", {}, finding.title), tags.map((tag) => tag && el("span", { class: "tag" }, tag)), el("small", {}, finding.where));
  const attributes = { class: "finding", id: `finding-${finding.id}`, open: state.finding === finding.id && "" };
  const card = disclosure([badge(finding.verdict), title], () => findingBody(finding), attributes);
  card.firstChild.addEventListener("click", () => {
    state.finding = card.open ? "" : finding.id;
    history.replaceState(null, "", address({ at: state.finding && "finding" }));
  });
  return card;
}

function showFindings() {
  const shown = search(state.q).filter(({ finding }) =>
    (!state.verdict || finding.verdict === state.verdict) && (!state.here || placeIn(finding, state)));
  byId("found").textContent = shown.length ? `${shown.length} of ${plural(data.findings.length, "finding")}` : "No finding matches.";
  fill(byId("list"), Object.entries(CAUSES).map(([cause, heading]) => {
    const group = shown.filter((each) => each.cause === cause);
    return group.length > 0 && [el("h3", {}, heading), group.map(({ finding }) => findingCard(finding))];
  }));
}
