// Turn the address into a question: a workload, the versions on two sides, and a move. What is left open is filled in.
const countsOf = (topology) => topology.split("x").map(Number);
const devicesOf = (topology) => countsOf(topology)[0] * countsOf(topology)[1];
const hasRanks = (framework) => data.runtimes[framework]?.severalDevices === false;
const asTopology = (topology, framework) => (hasRanks(framework) ? `${devicesOf(topology)}x1` : topology);
const asReference = (pins) => Object.entries(pins).filter(([, version]) => version).map((pin) => pin.join("==")).join(",");
const pinsIn = (reference) => Object.fromEntries(reference.split(",").map((pin) => pin.split("==")).filter(([name, version]) => libraries.has(name) && version));
const composedFor = (workload, framework) => tablesOf(workload).composed[framework];
const composedBetween = (workload, save, load) => save.framework === load.framework && composedFor(workload, save.framework);
const axisOf = (workload, framework, name) => composedFor(workload, framework)?.libraries.find((each) => each.name === name);
const fieldsOf = (workload, framework) => composedFor(workload, framework)?.libraries.map(({ name }) => name) ?? workloads.get(workload).restsOn[framework] ?? [];
const pinsOf = (side, workload) => Object.fromEntries(fieldsOf(workload, side.framework).map((name) => [name, side.versions[name]]));

function moveBetween(saveOn, loadOn) {
  if (devicesOf(saveOn) === devicesOf(loadOn)) return saveOn === loadOn ? "same" : "resplit";
  return devicesOf(loadOn) < devicesOf(saveOn) ? "fewer" : "more";
}

// Return the two topologies in the address, as these frameworks have them, or nothing if it has none.
const chosenTopologies = (frameworks = []) => (state.saveOn ? STEPS.map((step, n) => asTopology(state[`${step}On`] || state.saveOn, frameworks[n])) : null);
const moveOn = (on) => (on ? moveBetween(...on) : data.usualMove);

function onInWords(topology, framework) {
  if (hasRanks(framework)) return plural(devicesOf(topology), "rank");
  return plural(devicesOf(topology), "device") + (countsOf(topology)[0] > 1 ? ` in ${countsOf(topology)[0]} processes` : "");
}

// Return the frameworks that a stack holds, or that its releases point to.
function frameworksOf(reference) {
  const own = Object.keys(pinsIn(reference)).map((name) => libraries.get(name).frameworks).filter((each) => each.length === 1);
  return stacks.get(reference)?.frameworks ?? [...new Set(own.flat())];
}

function fits(workload, { save, load }) {
  const cell = cellAt(save, load);
  const own = frameworksOf(save || load);
  return cell ? workload.name in cell.words : !own.length || own.some((framework) => framework in workload.restsOn);
}

const isExample = () => !state.save && !state.load && !state.saveOn;
const chosenWorkload = () => state.workload || (data.workloads.find((each) => fits(each, state)) ?? data.workloads[0])?.name;

// A workload of another framework starts with its own versions. The numbers of devices stay.
function withWorkload(name, framework = "") {
  const suits = fits(workloads.get(name), state) && (!framework || frameworksOf(state.save || state.load).includes(framework));
  return { workload: name, framework, ...(!suits && { save: "", load: "" }), ...(!workloads.get(name).hasModels && { model: "" }) };
}

// With no versions, the question is the last upgrade that the run has, or its newer side alone if the devices change.
function usualCell(workload, framework) {
  const has = (cell) => !workload || (workload in cell.words && STEPS.every((step) => stacks.get(cell[step]).frameworks.includes(framework)));
  const place = (label) => data.stacks.indexOf(stacks.get(label));
  const fitting = data.cells.filter(has);
  return fitting.findLast(({ save, load }) => place(save) < place(load)) ?? fitting[0] ?? data.cells[0];
}

// Choose a release for each library that `pins` leaves open, in the order in which a resolver would.
function chosenReleases(composed, pins, choose) {
  const releases = composed.libraries.map((library) => releaseOf(library, pins[library.name]));
  for (const n of composed.resolving.map((name) => composed.libraries.findIndex((library) => library.name === name))) {
    const library = composed.libraries[n];
    if (!pins[library.name]) releases[n] = choose(library, (release) => troubleOf(composed, releases.with(n, release), release));
  }
  return releases;
}

// What a side leaves open stays as in `held`, or moves to the nearest release that works. Otherwise it is as of the newest given
// release's day. A foundation such as NumPy is then the newest of that day that works, since few people know which they have.
function completed(composed, pins, held = {}) {
  const day = composed.libraries.map((library) => releaseOf(library, pins[library.name])?.day).filter(Boolean).sort().at(-1);
  const keptOf = (library) => releaseOf(library, held[library.name]);
  const nearest = (library, trouble) => {
    const kept = keptOf(library);
    const distance = ({ position }) => Math.abs(position - kept.position);
    return kept && library.releases.filter((each) => each.isOffered || each === kept).sort((a, b) => distance(a) - distance(b)).find((each) => !trouble(each));
  };
  const ofTheDay = (library, trouble) => {
    const kept = keptOf(library);
    const newest = (test) => library.releases.findLast((release) => release.isOffered && release.day <= day && test(trouble(release)));
    if (kept && !trouble(kept)) return kept;
    return ((kept || library.isFoundation) && newest((each) => !each)) || newest((each) => each?.stage !== "resolve") || kept || (library.isFoundation ? library.releases[0] : undefined);
  };
  const near = chosenReleases(composed, pins, nearest);
  const releases = near.every(Boolean) ? near : chosenReleases(composed, pins, ofTheDay);
  return Object.fromEntries(composed.libraries.map((library, n) => [library.name, pins[library.name] ?? (releases[n] === keptOf(library) ? held[library.name] : releases[n]?.version)]));
}

function sideOfStack(label, framework) {
  const { frameworks, versions } = stacks.get(label);
  return { stack: label, isNamed: true, pins: {}, versions, framework: frameworks.includes(framework) ? framework : frameworks[0] };
}

// Releases that a stack of the run has all at once are answered by that stack's measurements.
function sideOfReleases(workload, framework, given, saved) {
  const own = (versions) => Object.fromEntries(fieldsOf(workload, framework).filter((name) => versions[name]).map((name) => [name, versions[name]]));
  const holding = (versions) => data.stacks.find((stack) => stack.frameworks.includes(framework)
    && workloads.get(workload).restsOn[framework].every((name) => !versions[name] || stack.versions[name] === versions[name]));
  const [pins, composed] = [own(given), composedFor(workload, framework)];
  if (saved && !Object.keys(pins).length) return { ...saved, pins };
  const versions = composed ? completed(composed, pins, saved?.versions) : { ...own(holding(pins)?.versions ?? {}), ...pins };
  const isWhole = workloads.get(workload).restsOn[framework].every((name) => versions[name]);
  return { stack: isWhole ? holding(versions)?.label : undefined, pins, versions, framework };
}

function currentQuestion() {
  const workload = chosenWorkload();
  const own = Object.keys(workloads.get(workload)?.restsOn ?? {});
  const framework = [state.framework, ...frameworksOf(state.save), ...frameworksOf(state.load), ...own].find((each) => own.includes(each));
  const usual = usualCell(workload, framework);
  const says = (reference) => stacks.has(reference) || (workload && fieldsOf(workload, framework).some((name) => name in pinsIn(reference)));
  const sideOf = (reference, saved) => (stacks.has(reference) ? sideOfStack(reference, framework)
    : workload ? sideOfReleases(workload, saved?.framework ?? framework, pinsIn(reference), saved) : saved);
  const isOnlyResized = workload && state.loadOn && !says(state.load) && cellAt(usual.load, usual.load);
  const save = sideOf(says(state.save) ? state.save : isOnlyResized ? usual.load : usual.save);
  const load = sideOf(says(state.save) || says(state.load) ? state.load : usual.load, save);
  const on = chosenTopologies([save.framework, load.framework]);
  const model = workloads.get(workload)?.hasModels ? state.model : "";
  return { workload, framework, save, load, on, model, move: moveOn(on) };
}

// Spell a side as the commands take it. Every library is named, so that `ask` answers the very same question.
function referenceOf(side, workload) {
  return side.isNamed ? side.stack : asReference(pinsOf(side, workload));
}
