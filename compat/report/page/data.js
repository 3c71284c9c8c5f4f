// Read what the first page needs, and load the other parts on request: from this file, or from the site's folder.
const data = JSON.parse(byId("part-first").textContent);
const stacks = new Map(data.stacks.map((stack) => [stack.label, stack]));
const workloads = new Map(data.workloads.map((workload) => [workload.name, workload]));
const libraries = new Map(Object.entries(data.libraries));
const findings = new Map(data.findings.map((finding) => [finding.id, finding]));
const cells = new Map(data.cells.map((cell, number) => [JSON.stringify([cell.save, cell.load]), Object.assign(cell, { number })]));
const WORST_FIRST = ["corrupt", "crash", "load-error", "save-error", "broken-stack", "diverges", "changed"];
const STEPS = ["save", "load"];
const parts = {};
const loading = new Map();

const cellAt = (save, load) => cells.get(JSON.stringify([save, load]));
const stackName = (label) => stacks.get(label)?.title ?? label;
const libraryName = (name) => libraries.get(name)?.title ?? name;
// A workload that runs on two frameworks needs this after a name.
const onFramework = ({ restsOn }, framework) => (Object.keys(restsOn).length > 1 ? `, on ${libraryName(framework)}` : "");
const answersPart = (workload) => `answers-${workload}`;

// The scripts in a site's folder call this. A part with cards adds their fields to the findings.
function receive(name, part) {
  parts[name] = part;
  part.cards?.forEach((card, n) => Object.assign(data.findings[n], card));
}

function loadPart(name) {
  if (!loading.has(name)) loading.set(name, new Promise((resolve, reject) => {
    if (!data.addresses) return resolve(receive(name, JSON.parse(byId(`part-${name}`).textContent)));
    const error = () => {
      loading.delete(name);
      reject(new Error(`${data.addresses[name].split("?")[0]} did not load. Keep that folder beside this page, and try again.`));
    };
    document.head.append(el("script", { src: data.addresses[name], load: resolve, error }));
  }));
  return loading.get(name);
}
