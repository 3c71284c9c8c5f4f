// Draw the sweep. Each range of releases is a band, which is wider the more releases it holds.
const BAND = { least: 20, most: 180 }; // pixels: each band gets `least`, and all share `most` by their releases

function rangePicture(family, { workload, rows, columns, cells: states }) {
  const name = ([first, last]) => (first === last ? first : `${first} – ${last}`);
  const size = ([, , count]) => `${BAND.least + Math.round((BAND.most * (count - 1)) / family.releases)}px`;
  const block = (row, column, verdict) => {
    const title = `Saved with ${family.title} ${name(row)}, loaded with ${name(column)}: ${verdict === "no" ? "the state does not come back" : data.labels[verdict]}`;
    const click = () => go(withSides({ workload, save: row[3], load: column[3], at: "question" }));
    return el("td", {}, el("button", { type: "button", class: verdict, title, "aria-label": title, style: `width:${size(column)};height:${size(row)}`, click }, mark(verdict)));
  };
  const head = el("tr", {}, el("td", { class: "corner" }, family.title), columns.map((column) => el("th", { scope: "col" }, el("span", {}, name(column)))));
  const body = rows.map((row, n) => el("tr", {}, el("th", { scope: "row" }, name(row)), columns.map((column, m) => block(row, column, states[n][m]))));
  const picture = el("table", { class: "ranges", keydown: moveFocus }, el("thead", {}, head), el("tbody", {}, body));
  return el("div", { id: `ranges-${workload}` }, el("h3", {}, workloads.get(workload).title), el("p", { class: "hint" }, `${family.releases} releases`), el("div", { class: "scroll" }, picture));
}

function drawReleases() {
  const pictures = data.sweep.flatMap((family) => family.pictures.map((picture) => rangePicture(family, picture)));
  const legend = [badge("loads"), el("span", { class: "badge no" }, `${mark("no")} they do not`), badge("unknown")];
  if (pictures.length) addTo("releases", el("div", { class: "legend" }, el("p", {}, legend)), el("div", { class: "pictures" }, pictures));
}
