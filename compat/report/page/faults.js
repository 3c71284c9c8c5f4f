// Draw the table of kills and damage, with a row for each scenario and pair of versions.
function faultEntry(entry, isSealed) {
  if (!entry) return el("td", { class: "none", title: "not tried" }, "·");
  const words = `${mark(entry.state)} ${entry.words}`;
  const target = isSealed && entry.state === "pass" ? { at: "sealing" } : entry.findings.length > 0 && toFinding(entry.findings[0]);
  const others = entry.findings.slice(1).map((id, n) => [" ", el("sup", { title: findings.get(id).title }, link(toFinding(id), `[${n + 2}]`))]);
  return el("td", { class: entry.state }, target ? link(target, words) : words, others, el("small", {}, entry.note.replaceAll("`", "")));
}

function drawFaults() {
  const { rows, columns, sealing } = data.faults;
  if (!rows.length) return;
  const faults = Object.keys(columns).filter((fault) => rows.some((row) => fault in row.entries));
  const hasSealed = rows.some((row) => row.sealed);
  const body = [...Map.groupBy(rows, (row) => row.name).values()].flatMap((group) => group.map((row, n) =>
    el("tr", { class: n === 0 && "first" },
      n === 0 && el("th", { scope: "rowgroup", rowspan: group.length }, row.workload ? [el("b", {}, row.workload), el("small", {}, row.title)] : row.title),
      el("th", {}, row.versions),
      faults.map((fault) => faultEntry(row.entries[fault])),
      hasSealed && faultEntry(row.sealed, true))));
  const headings = ["How it saves", "Versions", ...faults.map((fault) => columns[fault]), ...(hasSealed ? ["Sealed"] : [])];
  addTo("survival", table(headings, body, { class: "survival" }), hasSealed && el("div", { id: "sealing" },
    el("h3", {}, "Sealed: a safe way to save"),
    el("p", {}, "Save each step into a new folder, with the same calls as before. Then write a list of checksums, and rename it into place. Resume from the newest folder that has that list, and verify it first. The last column is this code, under the faults that the row fails."),
    disclosure("Its code, as it was tested", () => code(sealing, "sealing.py"))));
}
