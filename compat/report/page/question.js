// Draw the form. Its fields are the libraries of the chosen workload, and it writes what is typed into the address.
const SIDE_NAMES = { save: "Saved with", load: "Resumed with" };
const FRAMEWORK_GROUPS = { jax: "JAX", torch: "PyTorch" };
const pasted = {}; // for each side, what its lock file holds that the answer does not cover
let typing; // the field that the reader is in the middle of, which the page must not write to

const ask = (changes, replace = false) => go({ workload: chosenWorkload() ?? "", match: "", sure: "", ...changes }, replace);

function workloadOptions() {
  const label = (workload, framework) => [workload.title, ...workload.nicknames].join(", as for ") + onFramework(workload, framework);
  return Object.entries(FRAMEWORK_GROUPS).map(([framework, group]) => {
    const own = data.workloads.filter((workload) => framework in workload.restsOn);
    return own.length > 0 && el("optgroup", { label: group }, own.map((workload) => option(`${workload.name} ${framework}`, label(workload, framework))));
  });
}

function releasesOf(question, step, name) {
  const library = axisOf(question.workload, question[step].framework, name);
  return library?.releases ?? [...new Set(data.stacks.map(({ versions }) => versions[name]).filter(Boolean))].map((version) => ({ version, isOffered: true }));
}

// A series such as 4.51 stands for its newest release. A build's name, as in 2.6.0+cu124, does not count.
function releaseMeant(text, releases) {
  if (/^\s*(latest|newest)\s*$/i.test(text)) return releases.findLast((release) => release.isOffered).version;
  const version = text.trim().replace(/^(?:[a-z][\w-]*?[\s=]+|[a-z-]+|=+)(?=\d)|\+\S*$|\.[x*]$/gi, "").replace(/[,=]/g, " ");
  const inSeries = releases.filter((release) => release.isOffered && release.version.startsWith(`${version}.`));
  return releases.some((release) => release.version === version) ? version : inSeries.at(-1)?.version ?? version;
}

// The answer follows each key, and starts from the pins that there were before the first. One field makes one step back.
function typeVersion(step, name, input) {
  const [question, isFirstKey] = [currentQuestion(), typing?.input !== input];
  if (isFirstKey) typing = { input, pins: pinsIn(state[step]) };
  const named = Object.entries(readLock(input.value).pins).filter(([each]) => fieldsOf(question.workload, question[step].framework).includes(each));
  const typed = (named.length ? named : [[name, input.value]]).map(([each, version]) => [each, releaseMeant(version, releasesOf(question, step, each))]);
  const saved = step === "load" && question.save.isNamed && { save: question.save.stack };
  ask({ ...saved, framework: question[step].framework, [step]: asReference({ ...typing.pins, ...Object.fromEntries(typed) }) }, !isFirstKey);
}

// The answer is left alone, since the click that ends the typing may be on its way to a link there.
function finishTyping() {
  typing = undefined;
  showFields(currentQuestion());
}

function pasteLock(step, text) {
  const lock = text.length <= LONGEST_LOCK && readLock(text);
  const has = (workload) => workload.libraries.every((name) => name in lock.pins);
  // Unless the reader has chosen, take the workload of the most particular library, such as PEFT before torch.
  const particular = ({ libraries: [first], restsOn }) => data.unmeasured.includes(first) + !(first in restsOn);
  const workload = lock && [workloads.get(state.workload), ...data.workloads.toSorted((a, b) => particular(b) - particular(a))].find((each) => each && has(each));
  const several = lock ? lock.several.map(([name, all]) => `It locks ${libraryName(name)} as ${all.join(" and ")}, so type the one that you have.`) : [];
  const problem = !lock ? "This text is too long for a lock file." : !workload && "No exact version of a measured library was found in this text.";
  byId(`${step}-lock-note`).textContent = text.trim() && [problem || `It gives ${Object.keys(lock.pins).map(libraryName).join(", ")}.`, ...several].join(" ");
  pasted[step] = workload && { reference: asReference(lock.pins), unmeasured: lock.unmeasured };
  if (workload) ask({ workload: workload.name, framework: "", [step]: pasted[step].reference }, true);
}

function uncoveredPackages({ workload }) {
  const names = STEPS.flatMap((step) => (pasted[step]?.reference === state[step] ? pasted[step].unmeasured : []));
  const others = [...new Set(names)].filter((name) => !workloads.get(workload).libraries.includes(name));
  const own = data.workloads.filter(({ libraries: [first] }) => others.includes(first));
  return others.length > 0 && el("p", { id: "uncovered" }, badge("unknown", "not covered"), ` Your packages include ${others.join(", ")}. This answer does not hold for a job that saves through ${others.length > 1 ? "those" : "that"}. `,
    own.map(({ name, title }) => ["See the answer for ", link(withWorkload(name), title), ". "]));
}

function typeTopology(step) {
  const [total, processes] = ["Devices", "Processes"].map((name) => byId(step + name).valueAsNumber);
  const split = hasRanks(currentQuestion()[step].framework) ? 1 : processes || 1;
  const isWhole = [total, split, total / split].every((number) => Number.isSafeInteger(number) && number > 0 && number < 1e6);
  if (isWhole || Number.isNaN(total)) return ask({ [`${step}On`]: isWhole ? `${split}x${total / split}` : "" }, true);
  byId(`${step}Devices`).setAttribute("aria-invalid", "true");
  fill(byId("answer"), el("p", { class: "sentence" }, "Give a whole number of devices that the processes can share evenly."));
}

const formRow = (name, field, attributes = {}) => el("tr", attributes, el("th", { scope: "row" }, name), STEPS.map((step) => el("td", {}, field(step))));

function libraryRow(question, name) {
  const has = (step) => fieldsOf(question.workload, question[step].framework).includes(name);
  const input = (step) => has(step) && [
    el("input", { id: `${step}-${name}`, class: "version", list: `${step}-${name}-releases`, spellcheck: "false", "aria-label": `${SIDE_NAMES[step]} ${libraryName(name)}`, input: ({ target }) => typeVersion(step, name, target), change: finishTyping }),
    el("datalist", { id: `${step}-${name}-releases` }, releasesOf(question, step, name).toReversed().map(({ version }) => option(version))),
  ];
  return formRow(libraryName(name), input);
}

function topologyFields(step) {
  const number = (name, placeholder, label) => el("input", { id: step + name, type: "number", min: 1, max: 999999, placeholder, "aria-label": `${SIDE_NAMES[step]} ${label}`, input: () => typeTopology(step) });
  return [number("Devices", step === "save" ? "any" : "same", "this many devices or ranks"), el("span", { id: `${step}Split` }, " in ", number("Processes", 1, "this many processes"), " processes")];
}

function stackChoice(step) {
  const change = ({ target }) => ask({ ...(step === "load" && currentQuestion().save.isNamed && { save: currentQuestion().save.stack }), [step]: target.value });
  const offered = data.stacks.filter(({ label }) => data.cells.some((cell) => cell[step] === label && (!workloads.size || chosenWorkload() in cell.words)));
  return el("select", { id: step, "aria-label": `${SIDE_NAMES[step]} this tested set of versions`, change }, workloads.size > 0 && option("", "none"), offered.map(({ label, title }) => option(label, title)));
}

const lockField = (step) => [
  el("textarea", { id: `${step}-lock`, rows: 1, spellcheck: "false", placeholder: "paste it", "aria-label": `${SIDE_NAMES[step]} this lock file or pip freeze`, input: ({ target }) => pasteLock(step, target.value) }),
  el("small", { id: `${step}-lock-note`, "aria-live": "polite" }),
];

function drawFields(question) {
  const { workload } = question;
  const names = workload ? [...new Set(STEPS.flatMap((step) => fieldsOf(workload, question[step].framework)))] : [];
  const key = JSON.stringify([workload, names, question.save.framework, question.load.framework]);
  if (byId("libraries").dataset.key === key) return;
  byId("libraries").dataset.key = key;
  fill(byId("libraries"), names.map((name) => libraryRow(question, name)), formRow(workload ? "Or a tested set" : "Stack", stackChoice));
  fill(byId("types"), Object.keys((workload && tablesOf(workload).models?.types) || {}).map((type) => option(type)));
}

function setField(input, value) {
  if (typing?.input !== input) input.value = value;
}

function showSide(question, step) {
  const side = question[step];
  for (const name of question.workload ? fieldsOf(question.workload, side.framework) : []) {
    const [input, version] = [byId(`${step}-${name}`), side.versions[name]];
    const isHeld = step === "load" && !side.isNamed && version === question.save.versions[name];
    const library = axisOf(question.workload, side.framework, name);
    setField(input, side.pins[name] ?? "");
    input.placeholder = !version ? "" : isExample() ? `e.g. ${version}` : isHeld ? `stays ${version}` : step === "load" && !side.isNamed ? `→ ${version}` : version;
    input.setAttribute("aria-invalid", Boolean(library && side.pins[name] && !releaseOf(library, side.pins[name])));
  }
  const topology = state[`${step}On`];
  const isSplit = topology && !hasRanks(side.framework);
  byId(step).value = side.isNamed && (step === "save" || !question.workload || state.load || !state.save) ? side.stack : "";
  byId(`${step}Split`).hidden = !isSplit;
  byId(`${step}Devices`).removeAttribute("aria-invalid");
  const shown = { Devices: topology && devicesOf(topology), Processes: isSplit && countsOf(topology)[0] > 1 ? countsOf(topology)[0] : "" };
  for (const [name, value] of Object.entries(shown)) if (document.activeElement !== byId(step + name)) byId(step + name).value = value;
}

function showFields(question) {
  drawFields(question);
  for (const step of STEPS) showSide(question, step);
  byId("workload").value = `${question.workload} ${question.framework}`;
  byId("unit").textContent = STEPS.every((step) => hasRanks(question[step].framework)) ? "Ranks" : "Devices";
  byId("model-field").hidden = !workloads.get(question.workload)?.hasModels;
  setField(byId("model"), state.model);
  if (!state.match && document.activeElement !== byId("error")) byId("error").value = "";
}

function updateQuestion() {
  const question = currentQuestion();
  showFields(question);
  const [answer, below] = answerTo(question);
  fill(byId("answer"), !state.match && question.workload && uncoveredPackages(question), answer);
  fill(byId("below"), below);
  fill(byId("peek"), byId("answer").querySelector(".verdict > .badge")?.cloneNode(true), " See the answer ↓");
}

function typeModel({ target }) {
  const typed = (target.value.match(/"model_type"\s*:\s*"([\w-]+)"/)?.[1] ?? target.value).trim();
  const isFirstKey = typing?.input !== target;
  typing = { input: target };
  ask({ model: Object.keys(tablesOf(chosenWorkload()).models.types).find((type) => speltPlainly(type) === speltPlainly(typed)) ?? typed }, !isFirstKey);
}

async function pasteError({ target }) {
  await loadPart("findings");
  const matches = explainLog(target.value);
  go({ match: target.value && idsOf(matches), sure: matches.filter(({ sure }) => sure).map(({ id }) => id).join(" ") }, true);
}

function drawQuestion() {
  const choose = ({ target }) => ask(withWorkload(...target.value.split(" ")));
  const head = el("tr", {}, el("td"), STEPS.map((step) => el("th", { scope: "col" }, SIDE_NAMES[step])));
  const form = el("form", { class: "question", autocomplete: "off", submit: (event) => event.preventDefault(), focusout: () => (typing = undefined) },
    el("label", { hidden: !workloads.size && "" }, "How do you checkpoint?", el("select", { id: "workload", change: choose }, workloadOptions())),
    el("label", { id: "model-field" }, "Which model?", el("input", { id: "model", list: "types", spellcheck: "false", placeholder: "its model_type, such as llama", input: typeModel, change: finishTyping }), el("datalist", { id: "types" })),
    el("table", {}, el("thead", {}, head), el("tbody", { id: "libraries" }),
      el("tbody", {}, workloads.size > 0 && formRow("Or a lock file", lockField), formRow(el("span", { id: "unit" }), topologyFields))),
    workloads.size > 0 && hint("Type the versions that you know. The others are filled in, with an arrow if they move. Nothing leaves your browser. ", link({ at: "about" }, "Is your way to checkpoint not listed?")),
    el("textarea", { id: "error", rows: 1, spellcheck: "false", placeholder: "Or paste an error", "aria-label": "Or paste an error. It stays in your browser", input: pasteError }),
    el("button", { type: "button", id: "peek", click: () => byId("answer").scrollIntoView() }));
  return [
    el("p", { class: "lede" }, "Saved by the real libraries with one set of versions and devices, resumed with another, compared bit by bit."),
    el("div", { class: "asking" }, form, el("div", { id: "answer", "aria-live": "polite" })),
    el("div", { id: "below" }),
  ];
}

pages.set("question", {
  menu: "Question",
  title: () => "Will my checkpoint load?",
  exists: () => data.cells.length > 0,
  needs: () => [chosenWorkload() && answersPart(chosenWorkload()), state.match && "findings"],
  draw: drawQuestion,
  update: updateQuestion,
});
