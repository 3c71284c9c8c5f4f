// List the findings in groups, with the unexpected ones and the libraries' bugs first, and filter them.
const GROUPS = {
  unexpected: ["New in this run", "They are not on the list of known findings."],
  fault: ["Library bugs", "The library does something that its own documentation rules out."],
  announced: ["Announced changes", "A library changed this on purpose."],
  pitfall: ["Pitfalls", "It works as designed, or was never promised, and catches people out."],
  common: ["Common errors", "No version is to blame for these."],
  expected: ["Known findings", ""],
};
const groupOf = (finding) => (finding.expected ? (finding.nature ?? "expected") : "unexpected");

const FILTERS = {
  library: (finding) => state.library in (finding.libraries ?? {}),
  nature: (finding) => finding.nature === state.nature,
  verdict: (finding) => finding.state === state.verdict,
  present: (finding) => finding.isPresent,
  unreported: (finding) => finding.nature === "fault" && !finding.upstream,
};
const listedFindings = () => data.findings.filter((finding) => finding.listed);

function tagsOf(finding, ...more) {
  const tags = [...more, finding.flaky && "flaky", finding.verified && "tested workaround", data.has.libraries && finding.isPresent && "still present"];
  return tags.map((tag) => tag && el("span", { class: "tag" }, tag));
}

// The list is a table, so that it is one Tab stop however long it is.
function findingList(shown) {
  const row = (finding) => el("tr", { class: "finding", id: `finding-${finding.id}` },
    el("td", {}, badge(finding.state)), el("td", {}, findingLink(finding.id), tagsOf(finding), el("small", {}, finding.range ?? finding.where)));
  return Object.entries(GROUPS).map(([name, [title, explanation]]) => {
    const group = shown.filter((finding) => groupOf(finding) === name);
    return group.length > 0 && [el("h3", {}, `${title} (${group.length})`), hint(explanation), table([], group.map(row), { class: "findings" })];
  });
}

function drawFindings() {
  const has = (test) => listedFindings().some(test);
  const choice = (field, any, entries) => el("select", { id: field, "aria-label": any, change: ({ target }) => go({ [field]: target.value }) }, option("", any), entries.map((entry) => option(...entry)));
  const tick = (field, label) => el("label", {}, el("input", { id: field, type: "checkbox", change: ({ target }) => go({ [field]: target.checked ? "1" : "" }) }), ` ${label}`);
  const input = ({ target }) => go({ q: queryForLink(target.value) }, true);
  return [
    el("div", { class: "filters" },
      el("textarea", { id: "q", rows: 1, spellcheck: "false", placeholder: "Search for an error, a version, or a word such as rollback", "aria-label": "Search the findings", input }),
      choice("library", "any library", [...libraries.keys()].filter((name) => has((each) => name in (each.libraries ?? {}))).map((name) => [name, libraryName(name)])),
      choice("nature", "any kind", Object.entries(data.natures)),
      choice("verdict", "any verdict", WORST_FIRST.filter((verdict) => has((each) => each.state === verdict)).map((verdict) => [verdict, data.labels[verdict]])),
      tick("present", "still present in the newest releases"),
      tick("unreported", "bugs not reported upstream")),
    el("p", { id: "found", class: "hint", "aria-live": "polite" }),
    el("div", { id: "list" }),
  ];
}

function updateFindings() {
  // A link can come with a whole traceback, which may be private. Move it from the address to the search box.
  if (state.q !== queryForLink(state.q)) {
    byId("q").value = state.q;
    state.q = queryForLink(state.q);
    history.replaceState(null, "", address({}));
  }
  if (queryForLink(byId("q").value) !== state.q) byId("q").value = state.q;
  for (const field of Object.keys(FILTERS)) Object.assign(byId(field), byId(field).type === "checkbox" ? { checked: Boolean(state[field]) } : { value: state[field] });
  const shown = (state.q ? search(state.q) : listedFindings()).filter((finding) => Object.entries(FILTERS).every(([field, test]) => !state[field] || test(finding)));
  byId("found").textContent = shown.length ? plural(shown.length, "finding") : "No match.";
  fill(byId("list"), findingList(shown));
}

pages.set("findings", { menu: "Findings", title: () => "Findings", needs: () => ["findings"], draw: drawFindings, update: updateFindings });
