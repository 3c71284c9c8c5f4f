// Draw every release of one library against every other. Each block holds answers that the form gives, all the same.
const BAND = { least: 22, most: 180 }; // pixels: each band gets `least`, and all share `most` by their releases

const releasesHint = () => hint("Rows save and columns resume, on the same devices. Neighbouring releases with the same answers are one range. The other libraries are those beside which each release was measured. Choose a block to see why.");

function measuredSide(workload, framework, name, release) {
  const beside = composedFor(workload, framework).libraries.map((library, n) => [library.name, releaseOf(library, release.beside[n])?.version]);
  return sideOfReleases(workload, framework, { ...Object.fromEntries(beside), [name]: release.version });
}

// Return the first and the last position of each run of equal lines.
function bandsOf(lines) {
  const starts = lines.map((_, n) => n).filter((n) => n === 0 || String(lines[n]) !== String(lines[n - 1]));
  return starts.map((start, n) => [start, (starts[n + 1] ?? lines.length) - 1]);
}

function releaseTable(workload, framework, name) {
  const library = axisOf(workload, framework, name);
  if (!library) return hint("Not every library of this workload was swept. releases.md has the tables of those that were.");
  const { releases } = library;
  const sides = releases.map((release) => measuredSide(workload, framework, name, release));
  // A release that did not install has no others beside it. As in the form, those then stay as they were saved.
  const resumed = (save, load) => (Object.values(load.versions).every(Boolean) ? load : sideOfReleases(workload, framework, load.versions, save));
  const words = sides.map((save) => sides.map((load) => wordOf(lookUp(workload, save, resumed(save, load), "same"))));
  const [rows, columns] = [bandsOf(words), bandsOf(sides.map((_, m) => words.map((row) => row[m])))];
  const named = ([first, last]) => [...new Set([first, last])].map((n) => releases[n].version).join(" – ");
  const size = ([first, last]) => `${BAND.least + Math.round((BAND.most * (last - first)) / releases.length)}px`;
  const block = (row, column) => {
    const word = words[row[1]][column[1]];
    const title = `Saved with ${libraryName(name)} ${named(row)}, resumed with ${named(column)}: ${data.labels[word]}`;
    const [save, load] = [row, column].map(([, last]) => referenceOf(sides[last], workload));
    const click = () => go(toAnswer({ workload, framework, save, load, saveOn: "", loadOn: "", model: "" }));
    return el("td", {}, el("button", { type: "button", class: word, title, "aria-label": title, style: `width:${size(column)};height:${size(row)}`, click }, mark(word)));
  };
  const body = rows.map((row) => el("tr", {}, el("th", { scope: "row" }, named(row)), columns.map((column) => block(row, column))));
  const headings = [el("td", { class: "corner" }, libraryName(name)), ...columns.map((column) => el("span", {}, named(column)))];
  return [legendOf(words.flat()), table(headings, body, { class: "ranges", id: `ranges-${workload}-${framework}-${name}` })];
}

function releasesOnRequest(title, workload, framework, name, isOpen) {
  return disclosure(title, () => releaseTable(workload, framework, name), { needs: [answersPart(workload)], open: isOpen && "" });
}
