// Keep the page and all that is chosen on it in the URL, and link from one choice to another.
const QUESTION = ["workload", "framework", "save", "saveOn", "load", "loadOn", "model"];
// These belong to one page, so a link to another drops them.
const OWN_FIELDS = ["match", "sure", "q", "verdict", "nature", "present", "unreported", "library", "finding"];
const FIELDS = ["at", ...QUESTION, ...OWN_FIELDS];
const state = {};
// Each page has `title` and `draw`. It may have a `menu` entry, `exists`, `needs`, `update`, and the `key` that redraws it.
const pages = new Map();

function address(changes) {
  const isLeaving = "at" in changes && changes.at !== state.at;
  const chosen = { ...state, ...(isLeaving && Object.fromEntries(OWN_FIELDS.map((field) => [field, ""]))), ...changes };
  return `#${new URLSearchParams(FIELDS.filter((field) => chosen[field]).map((field) => [field, chosen[field]]))}`;
}

function go(changes, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", address(changes));
  return show();
}

// The address is refreshed when the link is used, so that it holds the current choices.
function link(changes, ...children) {
  const refresh = (event) => event.currentTarget.setAttribute("href", address(changes));
  return el("a", { href: address(changes), pointerdown: refresh, focus: refresh }, children);
}

const toFinding = (id) => ({ at: "finding", finding: id });
const findingLink = (id) => link(toFinding(id), findings.get(id).title);
const libraryLink = (name) => (data.has.libraries ? link({ at: "library", library: name }, libraryName(name)) : libraryName(name));
const workloadLink = (name) => link({ at: "workload", ...withWorkload(name) }, workloads.get(name).title);
const toAnswer = (changes) => ({ at: "question", match: "", sure: "", ...changes });

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const field of FIELDS) state[field] = given.get(field) ?? "";
  for (const [field, known] of Object.entries({ workload: workloads, finding: findings, library: libraries })) {
    if (!known.has(state[field])) state[field] = "";
  }
  for (const field of ["saveOn", "loadOn"]) if (!/^[1-9]\d{0,5}x[1-9]\d{0,5}$/.test(state[field])) state[field] = "";
  const wanted = [state.at, state.finding && "finding", (state.q || state.verdict) && "findings", "checks", "question", "trainers", "about"];
  state.at = wanted.find((name) => pages.has(name) && (pages.get(name).exists?.() ?? true));
}
