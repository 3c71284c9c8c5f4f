// Show the answer to a question, with its findings and the commands that test more.
const PARTS = { weights: "weights", training: "optimiser, schedule and counters", continuation: "same next step" };
const LOCK_FILES = { save: "old/uv.lock", load: "uv.lock" };
const FOR_SOME = ", for some jobs";
const NOT_COVERED = "These answers do not cover TensorFlow, Keras 2 and its .h5 files, object stores, GPUs or TPUs.";

const answerLabel = (answer) => data.labels[wordOf(answer)] + (answer?.isNoForSome ? FOR_SOME : "");
const quote = (word) => (/^[\w.,/@+=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function command(start, question, more = [], stacks) {
  const sides = STEPS.map((step) => [`--${step}`, stacks?.[step] ?? referenceOf(question[step], question.workload)]);
  const flags = [...sides, ["--save-on", question.on?.[0]], ["--load-on", question.on?.[1]], ...more].filter(([, value]) => value);
  return [`ckpt-compat ${start}`, ...flags.map(([flag, value]) => `${flag} ${quote(value)}`)].join(" ");
}

const askCommand = (question, start = "ask") => command(start, question, [["--workload", question.workload], ["--model", question.model]]);
const speltPlainly = (type) => type.toLowerCase().replace(/[\s_-]/g, "");
const cureBlocks = (cures = []) => cures.length > 0 && [cures.map(({ words, command }) => code(command, words)), hint(link({ at: "about" }, "How to install ckpt-compat"))];

function adviceOf(finding, cell, hasCures) {
  const tested = finding.cured?.includes(cell?.number) ? "tested with these versions" : finding.cured ? "tested with other versions" : "not verified";
  if (finding.hasWorkaround || finding.cured) return { text: finding.advice ?? "See the code of its workaround.", tested };
  return finding.advice ? { text: finding.advice, tested: "not tested" } : !hasCures && { text: "No workaround is known." };
}

// Findings with the same way out share a line, so that nobody takes it twice.
function findingLines(ids, question, answer) {
  const stack = quote(referenceOf(question.load, question.workload));
  const entries = ids.map((id) => {
    const finding = findings.get(id);
    const cures = !answer ? finding.cures ?? [] : curesFor(answer, id).map((cure) => ({ words: cure.fittingWords, command: cure.command.replace("STACK", () => stack) }));
    return { finding, cures, advice: adviceOf(finding, cellAt(question.save.stack, question.load.stack), cures.length > 0) };
  });
  const line = (alike, n, all) => {
    const [{ finding, cures, advice }] = alike;
    const convert = cures.length > 0 && disclosure(`${advice ? "Or convert" : "Convert"} the checkpoint with one command`, () => cureBlocks(cures), { class: "cure" });
    const toDo = advice && el("small", {}, el("b", {}, alike.length > 1 ? "For each: " : "What to do: "), withCode(advice.text), advice.tested && el("span", { class: "tested" }, ` (${advice.tested})`));
    const isRepeated = all[n - 1]?.[0].finding.state === finding.state;
    return el("li", { class: isRepeated && "repeated" }, badge(finding.state), el("div", {}, alike.map((each) => el("div", {}, findingLink(each.finding.id))), toDo, convert));
  };
  const groups = Map.groupBy(entries, ({ finding, cures, advice }) => JSON.stringify([finding.state, cures, advice]));
  return ids.length > 0 && el("ul", { class: "lines" }, [...groups.values()].map(line));
}

// Where the load itself goes wrong, what happens before and after it is a click away.
function decidingFindings(question, answer) {
  const stateOf = (id) => findings.get(id).state;
  const isOfTheLoad = (id) => ["corrupt", "load-error", "crash"].includes(stateOf(id));
  const others = answer.word === "no" && !answer.isNoForSome && answer.findings.some(isOfTheLoad) ? answer.findings.filter((id) => !isOfTheLoad(id)) : [];
  const kinds = [...new Set(others.map((id) => data.labels[stateOf(id)]))].join(", ");
  const mildLast = [...answer.findings.filter((id) => !answer.divergences.includes(id)), ...answer.divergences];
  return [
    findingLines(mildLast.filter((id) => !others.includes(id)), question, answer),
    others.length > 0 && disclosure(`${plural(others.length, "more finding")}: ${kinds}`, () => findingLines(others, question, answer), { id: "more-findings" }),
  ];
}

function heading(question) {
  const { workload, on } = question;
  const isMovedByHand = (name) => !axisOf(workload, question.load.framework, name)?.isFoundation && question.load.pins[name] !== question.save.versions[name];
  const named = (side) => [...new Set([...workloads.get(workload).libraries, ...Object.keys(question.load.pins).filter(isMovedByHand), side.framework])].filter((name) => side.versions[name]);
  const versions = (side) => (workload && named(side).map((name) => `${libraryName(name)} ${side.versions[name]}`).join(", ")) || stackName(side.stack ?? "these versions");
  const side = (step, n) => el("strong", {}, versions(question[step]), on && ` on ${onInWords(on[n], question[step].framework)}`);
  return el("p", { class: "sentence asked" }, "Saved with ", side("save", 0), " and resumed with ", side("load", 1), !on && workload && `, on ${data.moveNames[question.move]}`, ":");
}

function rehearsal(question, stacks) {
  const ranks = question.on && hasRanks(question.save.framework) && question.on.some((each) => devicesOf(each) > 1);
  const start = `${ranks ? "torchrun --nproc-per-node {processes}" : "python"} train.py --out {dir}`;
  return code(command(`rehearse --start "${start}" --restart "${start} --resume"`, question, [], stacks), "Test your own trainer: put its commands in place of train.py");
}

function unknownAnswer(question) {
  const { workload } = question;
  const absent = STEPS.flatMap((step) => (composedFor(workload, question[step].framework)?.libraries ?? []).map((library) => [library, question[step].pins[library.name]]))
    .filter(([library, version]) => version && !releaseOf(library, version));
  const why = ([{ name, releases }, version]) => `${libraryName(name)} ${version} was not measured. There are answers from ${releases[0].version} to ${releases.at(-1).version}.`;
  const canRun = absent.every(([, version]) => /^\d+\.\d+\.\d+[\w.]*$/.test(version));
  const open = fieldsOf(workload, question.save.framework).find((name) => composedFor(workload, question.save.framework) && !question.save.versions[name]);
  const sentence = [...new Set(absent.map(why))].join(" ") || (open ? `No measured release of ${libraryName(open)} is of that day and fits. Type the one that you have.` : "This report has no measurement of these versions.");
  return [
    el("p", { class: "verdict" }, badge("unknown"), el("span", {}, sentence)),
    absent.length > 0 && nearestReleases(question),
    canRun ? [code(askCommand(question, "ask --measure"), "Measure it yourself"), rehearsal(question)] : rehearsal(question, LOCK_FILES),
    hint(NOT_COVERED),
  ];
}

// The name of a model on a hub, such as meta-llama/Llama-3.1-8B, often holds its type.
function modelHint({ workload, model }, answer) {
  if (!model || answer.word !== "unknown") return undefined;
  const types = Object.keys(tablesOf(workload).models.types);
  const [likely] = types.includes(model) ? [] : types.filter((type) => speltPlainly(model).includes(speltPlainly(type))).sort((a, b) => b.length - a.length);
  return el("p", { id: "model-hint" }, !types.includes(model) && "No measured model has that model_type, which config.json gives. ",
    likely && ["Did you mean ", link({ model: likely }, likely), "? "], link({ model: "" }, "See the answer without a model"), ".");
}

// Until the reader has given a model, the answers of the common ones say more than all the findings of the others.
function modelChoice(question) {
  const answers = tablesOf(question.workload).models.swept.map((model) => ({ model, answer: answerOn({ ...question, model }, question.load) }));
  const byWord = Object.groupBy(answers, ({ answer }) => wordOf(answer));
  const row = (word) => byWord[word] && el("li", {}, badge(word), el("div", {}, joined(byWord[word].map(({ model }) => link({ model }, model)))));
  return el("div", { id: "for-some" }, el("p", {}, "Choose yours, or type it under “Which model?”:"), el("ul", { class: "lines" }, ["yes", "care", "no"].map(row)));
}

function shardingHint({ workload }) {
  const others = workloads.get(workload).shardsThrough.filter((name) => workloads.has(name)).map((name) => workloads.get(name));
  const offer = ({ name, title, nicknames }) => link(withWorkload(name), nicknames[0] ?? title);
  return others.length > 0 && el("p", { class: "hint", id: "sharding" }, "A sharded model was not measured under this trainer. If yours is one, see the answer for ", joined(others.map(offer), " or "), " too.");
}

function workloadAnswer(question, answer, { anyResume, moved, offer } = {}) {
  const { on } = question;
  const edges = edgeCasesOf(answer);
  const parts = Object.entries(answer.parts).map(([part, word]) => el("span", { class: `part ${word}`, title: data.labels[word] }, `${mark(word)} ${PARTS[part]}`, answer.partsOfSome.includes(part) && ": not in every job"));
  const basis = answer.basis[!on || String(on) === String(answer.measuredOn) ? 0 : 1];
  const mustDivide = on && devicesOf(on[0]) % devicesOf(on[1]) > 0 && ["yes", "care"].includes(answer.parts.weights);
  const sentence = el("span", { id: "in-full" }, inWords(answer, answer.sentence));
  const [partsLine, found] = [el("p", { class: "parts" }, parts), decidingFindings(question, answer)];
  const needsModel = answer.isNoForSome && workloads.get(question.workload).hasModels && !question.model;
  const dividing = mustDivide && el("p", { id: "dividing" }, data.runtimes[question.load.framework].dividing.replace("{count}", devicesOf(on[1])));
  return [
    el("p", { class: "verdict" }, badge(answer.word, answerLabel(answer)), answer.bottomLine ? el("b", {}, answer.bottomLine) : sentence),
    !answer.bottomLine && partsLine,
    modelHint(question, answer),
    needsModel ? [modelChoice(question), disclosure("Which models fail, and what to do", () => [found, dividing, moved, offer], { id: "all-models" })]
      : [anyResume, found, dividing, moved, offer],
    answer.bottomLine && [el("hr"), partsLine, hint(sentence)],
    answer.cell?.unexpected.length > 0 && [el("h3", {}, "New in this run, and not yet explained"), findingLines(answer.cell.unexpected, question)],
    el("p", { class: "hint basis" }, basis, " ", basis && [inWords(answer, answer.measuredWith), " ", link({ at: "about" }, "And on GPUs?")], " ",
      answer.cell?.hasResults && link({ at: "grid", workload: question.workload, save: answer.cell.save, load: answer.cell.load }, "See the measurements")),
    shardingHint(question),
    answer.beyond?.length > 0 && hint("This page does not know your Python or your other packages, on which this depends: ", joined(answer.beyond.map(findingLink), "; "), "."),
    edges.length > 0 && disclosure(`${plural(edges.length, "edge case")}, for state or settings that our trainer lacks`, () => findingLines(edges, question, answer), { class: "edges" }),
    rehearsal(question),
    !answer.absent && (answer.word === "unknown" ? code(askCommand(question, "ask --measure"), "Measure what is unknown") : disclosure("The same question, for a terminal", () => code(askCommand(question), "Your lock files can stand in place of the versions"), { class: "edges", id: "same-question" })),
  ];
}

// A run of the user's own scenarios has verdicts, and no answers.
function verdictAnswer(question, cell) {
  const summary = question.on ? cell?.byTopologies[question.on.join(" ")] : cell?.summary;
  if (!summary) return [el("p", {}, badge("unknown"), " This combination was not run."), code(command("run", question), "Measure it yourself")];
  const list = (title, ids) => ids.length > 0 && [el("h3", {}, title), findingLines(ids, question)];
  const never = `${plural(summary.never_worked.length, "thing")} never worked with ${stackName(cell.save)}, with or without this move`;
  return [
    el("p", {}, badge(summary.state), ` ${summary.sentence}`),
    list("Broken by this move", summary.breaks),
    list("Broken by a change of devices", summary.reshards),
    summary.never_worked.length > 0 && disclosure(never, () => findingLines(summary.never_worked, question)),
  ];
}

function matchesOfError() {
  const matched = state.match.split(" ").filter((id) => findings.has(id)).map((id) => findings.get(id));
  const isSure = (finding) => state.sure.split(" ").includes(finding.id);
  const card = (finding) => el("div", { class: "match" },
    el("p", {}, badge(finding.state), " ", el("b", {}, findingLink(finding.id))),
    el("p", {}, withCode(finding.reason)),
    facts({ "How to tell": !isSure(finding) && withCode(finding.tell), When: finding.range ?? finding.where, "What to do": withCode(finding.advice) }),
    cureBlocks(finding.cures));
  const sentence = matched.some(isSure) ? "This error has a known cause."
    : matched.length ? `The error's words do not settle its cause. It may be ${matched.length > 1 ? "one of these" : "this"}:` : "No match: this error is not one that we know.";
  return [
    el("p", { class: "sentence" }, sentence),
    matched.length ? [hint("Only its words were compared. If your versions are outside a finding's range, your error has another cause."), matched.map(card)]
      : el("p", {}, "Give your versions above to see what is known about them, or ", link({ at: "about" }, "test your own checkpoint"), "."),
  ];
}

// Return what the answer's panel holds, and what stands below it.
function answerTo(question) {
  if (state.match) return [matchesOfError()];
  if (state.loadOn && !state.saveOn) return [el("p", { class: "sentence" }, "Give the number that it was saved on, too.")];
  const { workload, save, load, move, model } = question;
  const cell = cellAt(save.stack, load.stack);
  if (!workload || (save.isNamed && load.isNamed && cell?.summary)) return [[heading(question), verdictAnswer(question, cell)], cell && cellDetails(cell)];
  const answer = lookUp(workload, save, load, move, model);
  if (!answer) return [[heading(question), unknownAnswer(question)]];
  const others = save.isNamed && load.isNamed && cell && Object.keys(cell.words).length > 1;
  const isUnmoved = !state.load && state.save && !state.loadOn;
  const prompt = isUnmoved ? el("p", { id: "unmoved" }, el("b", {}, "Nothing changes yet."), " For an upgrade, type a version under “Resumed with”, or “latest”.")
    : isExample() && el("p", { id: "example" }, el("b", {}, "An example."), " Type your own versions.");
  const reaches = mainLibraries(question).map((library) => [library, reachOf(question, library)]);
  const alternatives = {
    ...(reaches.length > 0 && { anyResume: sameWithoutTheChange(question, answer), moved: librariesThatMoved(question, answer) }),
    offer: nearestWithModel(question, answer) ?? betterReleases(question, answer, reaches),
  };
  return [[prompt, heading(question), workloadAnswer(question, answer, alternatives)], [reachTable(question, reaches), others && [el("h2", {}, "Every workload between these two stacks"), workloadTable(cell)]]];
}
