// Ask the same question of other releases on the side that resumes: how far each library can go, and what else to try.
const BEST_FIRST = ["yes", "care"];

const answerOn = ({ workload, save, move, model }, load) => lookUp(workload, save, load, move, model);
const resumingWith = ({ save }, pins) => ({ save: save.isNamed ? save.stack : state.save, load: asReference(pins) });

// The workload's own library is the first.
function mainLibraries({ workload, save, load }) {
  const composed = composedBetween(workload, save, load);
  return composed ? composed.libraries.filter(({ isFoundation }) => !isFoundation) : [];
}

// Resume with each release of one library in turn. Neighbours with the same answer are one band.
function reachOf(question, library) {
  const { workload, save, load } = question;
  const bands = [];
  for (const { version } of library.releases.filter((release) => release.isOffered || release.version === load.versions[library.name])) {
    const given = { ...load.pins, [library.name]: version };
    const isChosen = version === load.versions[library.name];
    const side = isChosen ? load : sideOfReleases(workload, load.framework, given, load.isNamed ? load : save);
    const answer = answerOn(question, side);
    const label = answerLabel(answer);
    if (bands.at(-1)?.label !== label) bands.push({ label, word: wordOf(answer), isNoForSome: answer?.isNoForSome, first: version });
    const pins = load.isNamed ? pinsOf(side, workload) : given;
    Object.assign(bands.at(-1), { last: version, pins, versions: side.versions }, isChosen && { isChosen });
  }
  return bands;
}

const spanOf = ({ first, last }) => (first === last ? first : `${first} – ${last}`);

function reachTable(question, reaches) {
  const button = ({ name }, band) => el("button", {
    type: "button", id: `reach-${name}-${band.first}`, class: band.word, "aria-pressed": String(Boolean(band.isChosen)),
    "aria-label": `${libraryName(name)} ${spanOf(band)}: ${band.label}`, click: () => go(resumingWith(question, band.pins)),
  }, band.word === "unsupported" ? `${spanOf(band)}: ${band.label}` : `${mark(band.word)} ${spanOf(band)}`, band.isNoForSome && FOR_SOME);
  return reaches.length > 0 && [
    el("h2", {}, "How far can you go?"),
    hint("The answer for each release that could resume this checkpoint, with the libraries that you left empty moving along. The outline marks the one that you asked about."),
    table([], reaches.map(([library, bands]) => el("tr", {}, el("th", { scope: "row" }, libraryName(library.name)), el("td", {}, bands.map((band) => button(library, band))))), { class: "reach" }),
  ];
}

const releasesInWords = (names, versions) => new Intl.ListFormat("en-GB").format(names.map((name) => `${libraryName(name)} ${versions[name]}`));

// Offer the newest releases with a better answer, of the first library that has any. Others may change with it, and be the reason.
function betterReleases(question, answer, reaches) {
  const better = { no: BEST_FIRST, unknown: BEST_FIRST, care: ["yes"] }[answer.word] ?? [];
  const [[library, band] = []] = reaches.map(([each, bands]) => [each, bands.findLast(({ word }) => better.includes(word))]).filter(([, found]) => found);
  if (!band) return undefined;
  const changed = fieldsOf(question.workload, question.load.framework).filter((name) => band.versions[name] !== question.load.versions[name]);
  const offer = changed.length > 1 ? releasesInWords(changed, band.versions) : `${libraryName(library.name)} ${spanOf(band)}`;
  return el("p", { id: "better" }, "Resumed with ", link(resumingWith(question, band.pins), offer), ", it is ", badge(band.word));
}

// The page moves a library that fails beside the typed ones, or was never measured beside them. The reader may not have.
function librariesThatMoved(question, answer) {
  const { workload, save, load } = question;
  const moved = load.isNamed ? [] : fieldsOf(workload, load.framework).filter((name) => !load.pins[name] && save.versions[name] && load.versions[name] !== save.versions[name]);
  if (!moved.length) return undefined;
  const pins = { ...load.pins, ...Object.fromEntries(moved.map((name) => [name, save.versions[name]])) };
  const held = answerOn(question, sideOfReleases(workload, load.framework, pins, save));
  if (answerLabel(held) === answerLabel(answer)) return undefined;
  const [staying, releases] = [link(resumingWith(question, pins), moved.length > 1 ? "If they stay" : "If it stays"), releasesInWords(moved, load.versions)];
  if (wordOf(held) === "unknown") return el("p", { id: "moved" }, `This is with ${releases}, since `, link(resumingWith(question, pins), releasesInWords(moved, save.versions)), " was not measured there.");
  return el("p", { id: "moved" }, el("b", {}, `Move to ${releases} too.`), " ", staying, held.trouble?.stage ? ", the libraries do not work together." : `, the answer is “${answerLabel(held)}”.`);
}

// Some losses come with any resume, and the reader should not hold back an upgrade for them.
function sameWithoutTheChange(question, answer) {
  const { workload, save, load } = question;
  const gist = (each) => JSON.stringify([answerLabel(each), each?.sentence, each?.findings.toSorted()]);
  const isChanged = referenceOf(save, workload) !== referenceOf(load, workload);
  return isChanged && ["care", "no"].includes(answer.word) && !answer.trouble && gist(answerOn(question, save)) === gist(answer)
    && el("p", { id: "any-resume" }, el("b", {}, "The change of versions is not the cause."));
}

// In place of each typed release that was not measured, take the last one before it, or else the first of all.
// Another major version is no guide: Keras 3 says nothing of Keras 2.
function nearestReleases(question) {
  const { workload, move, model } = question;
  const changed = new Set();
  const nearestPin = (framework, [name, version]) => {
    const library = axisOf(workload, framework, name);
    const offered = library?.releases.filter((each) => each.isOffered && parseInt(each.version) === parseInt(version));
    if (!offered?.length || releaseOf(library, version)) return [name, version];
    const nearest = offered.findLast((each) => each.version.localeCompare(version, "en", { numeric: true }) < 0) ?? offered[0];
    changed.add(`${libraryName(name)} ${nearest.version}`);
    return [name, nearest.version];
  };
  const sideNear = (side, saved) => (side.isNamed ? side : sideOfReleases(workload, side.framework, Object.fromEntries(Object.entries(side.pins).map((pin) => nearestPin(side.framework, pin))), saved));
  const save = sideNear(question.save);
  const load = sideNear(question.load, save);
  const found = lookUp(workload, save, load, move, model);
  const reference = (side) => (side.isNamed ? side.stack : asReference(side.pins));
  return found && el("p", { id: "nearest" }, "The nearest that was measured is ", link({ save: reference(save), load: reference(load) }, [...changed].join(" and ")), ". There it is ", badge(found.word, answerLabel(found)));
}

// Most models are measured only between named stacks. Offer the nearest such move in the same direction.
function nearestWithModel(question, answer) {
  const { workload, model, move } = question;
  const [library] = model && answer.word === "unknown" && !answer.hasModel ? mainLibraries(question) : [];
  if (!library) return undefined;
  const places = (sides) => sides.map(({ versions }) => releaseOf(library, versions[library.name])?.position);
  const [from, to] = places([question.save, question.load]);
  const [nearest] = data.cells.filter(({ words }) => workload in words).map((cell) => {
    const sides = STEPS.map((step) => sideOfStack(cell[step], question.framework));
    const [start, end] = places(sides);
    return { cell, sides, found: Math.sign(end - start) === Math.sign(to - from) && lookUp(workload, ...sides, move, model), distance: Math.abs(start - from) + Math.abs(end - to) };
  }).filter(({ found }) => found?.hasModel && found.word !== "unknown").sort((a, b) => a.distance - b.distance);
  const versions = nearest?.sides.map((side) => side.versions[library.name]).join(" to ");
  return nearest && el("p", { id: "nearest" }, `The nearest move that was measured with ${model} is `,
    link({ save: nearest.cell.save, load: nearest.cell.load }, `${libraryName(library.name)} ${versions}`), ". There it is ", badge(nearest.found.word));
}
