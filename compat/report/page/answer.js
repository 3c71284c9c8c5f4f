// The question at the top, and its answer.
function setOptions(id, options) {
  const known = options.some(([value]) => value === state[id]);
  const all = known ? options : [...options, [state[id], state[id]]];
  fill(byId(id), all.map(([value, text]) => el("option", { value }, text))).value = state[id];
}

function showQuestion() {
  for (const step of ["save", "load"]) {
    setOptions(step, data.stacks.map((stack) => [stack.label, stackName(stack.label)]));
    const oneDevice = stacks.get(state[step])?.oneDevice;
    const seen = sortedTopologies(data.subjects.flatMap((subject) => [subject.saveOn, subject.loadOn]));
    const describe = (topology) => {
      const [processes, devices] = topology.split("x").map(Number);
      if (oneDevice) return `world size ${processes}`;
      return `${topology}: ${processes} ${processes === 1 ? "process" : "processes"}, ${plural(processes * devices, "device")}`;
    };
    const options = seen.filter((topology) => !oneDevice || topology.endsWith("x1")).map((t) => [t, describe(t)]);
    setOptions(`${step}On`, [["", "any topology"], ...options]);
  }
}

function runCommand() {
  const quote = (word) => (/^[\w.@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const flags = { save: "--save", load: "--load", saveOn: "--save-on", loadOn: "--load-on" };
  const given = Object.keys(flags).filter((field) => state[field]);
  return ["ckpt-compat run", ...given.map((field) => `${flags[field]} ${quote(state[field])}`)].join(" ");
}

function findingLine(id, cell) {
  const finding = findings.get(id);
  const verified = placeIn(finding, cell)?.[3] === "pass";
  const way = verified && disclosure("Verified workaround", () => workaroundCode(finding), { class: "way" });
  const none = !verified && el("span", { class: "hint" }, " No verified workaround.");
  return el("li", {}, badge(finding.verdict), el("div", {}, link(toFinding(id), finding.title), none, way));
}

function showAnswer() {
  const cell = cellAt(state.save, state.load);
  const side = (step) => el("strong", {}, stackName(state[step]), state[`${step}On`] && ` on ${state[`${step}On`]}`);
  const move = ["Saved with ", side("save"), " and loaded with ", side("load")];
  const rows = rowsOf(cell).filter((row) => row.subject.counted && isChosen(row));
  const ran = rows.filter((row) => !["unsupported", "harness-error"].includes(row.verdict));
  const box = byId("answer");
  if (!ran.length) {
    const why = rows.length ? `: nothing could be compared (${rows[0].detail}).` : ": this combination was not run.";
    box.className = "answer edge-missing";
    fill(box, el("p", { class: "sentence" }, move, why), code(runCommand(), "Run it"));
    return;
  }
  const seen = new Set(rows.flatMap((row) => row.names));
  // What the change of version alone breaks, it breaks on every topology. What has no known cause may do so too.
  const anywhere = (id) => ["version", "undetermined"].includes(placeIn(findings.get(id), cell)[2]);
  const breaks = cell.breaks.filter((id) => seen.has(id) || anywhere(id));
  const reshards = cell.reshards.filter((id) => seen.has(id));
  const passed = ran.filter((row) => row.verdict === "pass").length;
  const moved = [...breaks, ...reshards].map((id) => findings.get(id).verdict);
  const unexplained = ran.filter((row) => row.verdict !== "pass" && !row.names.length).map((row) => row.verdict);
  const silent = moved.filter((verdict) => verdict === "corrupt").length;
  let verdict = worst([...moved, ...unexplained]) ?? (passed ? "pass" : worst(ran.map((row) => row.verdict)));
  let outcome = passed && !unexplained.length ? "this move breaks nothing that was tried" : "see the results below";
  if (moved.length) outcome = `${plural(moved.length, "thing")} can break in this move${silent ? `, ${silent} silently` : ""}`;
  const lost = rows.filter((row) => row.verdict === "harness-error").length;
  if (lost && verdict === "pass") [verdict, outcome] = ["missing", `${plural(lost, "test")} failed on our side, so the answer is unknown`];
  if (!cell.finished) [verdict, outcome] = ["missing", "the run did not finish, so results are missing"];
  const list = (title, ids) => ids.length > 0 && [el("h3", {}, title), el("ul", {}, ids.map((id) => findingLine(id, cell)))];
  const never = cell.never_worked;
  box.className = `answer edge-${verdict}`;
  fill(
    box,
    el("p", { class: "sentence" }, move, `, ${passed} of ${plural(ran.length, "test")} came back intact, and ${outcome}.`),
    list("Unexpected", breaks.filter((id) => !findings.get(id).expected)),
    list("Broken by the change of stack", breaks.filter((id) => findings.get(id).expected)),
    list("Broken by a change of topology", reshards),
    never.length > 0 &&
      disclosure(`${plural(never.length, "thing")} never worked in ${stackName(state.save)}, with or without this move`, () =>
        el("ul", {}, never.map((id) => findingLine(id, cell))),
      ),
  );
}
