// Draw the table of kills and damage, with a row for each scenario and pair of versions, and the safe way to save.
function faultEntry(entry) {
  if (!entry) return el("td", { class: "none", title: "not tried" }, "·");
  const words = `${mark(entry.state)} ${entry.words}`;
  const [first, ...rest] = entry.findings;
  const others = rest.map((id, n) => [" ", el("sup", { title: findings.get(id).title }, link(toFinding(id), `[${n + 2}]`))]);
  return el("td", { class: entry.state }, first ? link(toFinding(first), words) : words, others, el("small", {}, entry.note.replaceAll("`", "")));
}

function faultTable(rows) {
  const { columns } = parts.tables.faults;
  const faults = Object.keys(columns).filter((fault) => rows.some((row) => fault in row.entries));
  const hasSealed = rows.some((row) => row.sealed);
  const body = [...Map.groupBy(rows, (row) => row.name).values()].flatMap((group) => group.map((row, n) =>
    el("tr", { class: n === 0 && "first" },
      n === 0 && el("th", { scope: "rowgroup", rowspan: group.length }, row.workload_title ? [el("b", {}, row.workload_title), el("small", {}, row.title)] : row.title),
      el("th", {}, row.versions),
      faults.map((fault) => faultEntry(row.entries[fault])),
      hasSealed && faultEntry(row.sealed))));
  return table(["How it saves", "Versions", ...faults.map((fault) => columns[fault]), ...(hasSealed ? ["Saved the safe way"] : [])], body, { class: "survival", id: "survival" });
}

// Show sealing.py, and the files that fit it to these workloads.
function sealingCode(names) {
  const files = new Map(["", ...names].map((name) => parts.tables.faults.sealing[name]).filter(Boolean));
  return [...files].map(([name, text]) => disclosure([el("code", {}, name), `: ${text.match(/^"""(.*?\.)(?:\s|")/)[1]}`], () => code(text, name)));
}

function sealedWayOut(finding) {
  const rows = parts.tables.faults.rows.filter((row) => Object.values(row.entries).some((entry) => entry.findings.includes(finding.id)));
  const passed = rows.length > 0 && rows.every((row) => row.sealed?.state === "pass");
  return [
    hint(passed ? ["Saved in this way, ", link({ at: "survival" }, "each scenario that shows it"), " passed."] : "It was not verified in this run."),
    sealingCode(finding.workloads),
  ];
}

const drawFaults = () => [
  hint("After one good checkpoint, the next save is killed, or the disk is full, before each of its file operations in turn. The restarted job must get the old state whole or the new one whole. ",
    "For damage, each file is removed, emptied, cut, given a flipped bit or a block of zeros, or swapped for that of another step, and the load must refuse or be right. ",
    "A killed process is not a power cut, which can also lose what was not yet synced."),
  el("div", { id: "sealing" },
    el("h2", {}, "The safe way to save"),
    el("p", {}, "Save each step into a new folder, with the same calls as before. Then write a list of checksums, and rename it into place. Resume from the newest folder that has that list, and verify it first. The table's last column is this code, under the faults that the row fails."),
    sealingCode(Object.keys(parts.tables.faults.sealing))),
  el("h2", {}, "What each way to save survives"),
  faultTable(parts.tables.faults.rows),
];

pages.set("survival", { menu: "Kills and damage", title: () => "Does it survive a kill, and is damage noticed?", exists: () => data.has.faults, needs: () => ["tables"], draw: drawFaults });
