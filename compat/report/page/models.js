// Draw the table of models by version. Each cell is the form's answer for that model, saved and resumed in one stack.
const withModels = () => data.workloads.filter((workload) => workload.hasModels);
const modelWorkload = () => withModels().find(({ name }) => name === state.workload) ?? withModels()[0];

function drawModels() {
  return [
    hint("Each type of model that the library registers was built tiny, saved, and resumed with the same versions. Choose a cell to see why, or to move to other versions."),
    el("div", { class: "filters" },
      el("input", { id: "q", type: "search", placeholder: "Find a model_type, such as qwen3", "aria-label": "Find a type of model", input: ({ target }) => go({ at: "models", q: target.value }, true) }),
      el("select", { id: "workload", "aria-label": "How you checkpoint", change: ({ target }) => go(withWorkload(target.value)) }, withModels().map(({ name, title }) => option(name, title)))),
    el("div", { id: "models" }),
  ];
}

function updateModels() {
  const { name, libraries: [library] } = modelWorkload();
  const labels = data.cells.filter((cell) => cell.save === cell.load && name in cell.words).map((cell) => cell.save);
  const types = Object.keys(tablesOf(name).models.types).filter((type) => speltPlainly(type).includes(speltPlainly(state.q)));
  const words = new Set();
  const entry = (type, label) => {
    const word = wordOf(lookUp(name, sideOfStack(label), sideOfStack(label), "same", type));
    const click = () => go(toAnswer({ workload: name, save: label, load: label, model: type, saveOn: "", loadOn: "" }));
    words.add(word);
    return el("td", {}, el("button", { type: "button", class: word, "aria-label": `${type} with ${libraryName(library)} ${stacks.get(label).versions[library]}: ${data.labels[word]}`, click }, mark(word)));
  };
  const rows = types.map((type) => el("tr", {}, el("th", { scope: "row" }, type), labels.map((label) => entry(type, label))));
  byId("workload").value = name;
  if (document.activeElement !== byId("q")) byId("q").value = state.q;
  fill(byId("models"), legendOf([...words]), hint(`${plural(types.length, "type")} of model. One that a release lacks, or that could not be built tiny, is unknown there.`),
    table([libraryName(library), ...labels.map((label) => stacks.get(label).versions[library])], rows, { class: "topologies" }));
}

pages.set("models", { menu: "Models", title: () => "Models by version", exists: () => data.has.models, needs: () => [answersPart(modelWorkload().name)], draw: drawModels, update: updateModels });
