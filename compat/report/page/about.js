// Draw the pages about the run itself: how to repeat it, what has changed, and the loads of a user's checkpoint.
function installing() {
  const commands = [
    ["pip install .", "in a checkout of ckpt-compat"],
    ['ckpt-compat rehearse --start "python train.py {dir}"', "stop and resume your own trainer"],
    ["ckpt-compat ask --save old/uv.lock --load uv.lock", "these answers, for two lock files"],
    ["ckpt-compat run --save old/uv.lock --load uv.lock", "measure those very versions"],
    ["ckpt-compat check runs/exp7 --load uv.lock", "load a checkpoint of your own"],
    ["ckpt-compat convert old new --for uv.lock", "rewrite one that does not load"],
  ];
  return code(commands.map(([command, remark]) => `${command.padEnd(56)}# ${remark}`).join("\n"), "Install and run");
}

function aboutTheRun() {
  const { run } = data;
  const about = {
    Started: run.started,
    Seed: run.seed == null ? "" : String(run.seed),
    Platform: run.platform,
    Size: `${plural(run.results, "result")} in ${plural(data.cells.length, "cell")}`,
    "ckpt-compat": run.version,
    Limits: "CPU devices on one machine, small arrays and a local file system. Nothing here speaks for what was not tried. A killed process is not a power cut: what it had written reaches the disk.",
    "Expected, and not seen": data.stale.map(({ id, where }) => `${id} (${where})`).join("; "),
    ...Object.fromEntries(data.stacks.map((stack) => [stack.title, `${stack.error ?? stack.summary}. Commands call it ${stack.label}.`])),
  };
  return facts(about);
}

function drawChanges() {
  const verdict = { new: "load-error", fixed: "pass", flaky: "changed" };
  const line = ({ change, title, finding, trainer, cells: where }) =>
    el("li", {}, el("span", { class: `badge ${verdict[change]}` }, change), el("div", {}, findings.has(finding) ? link(toFinding(finding), title) : trainer ? link({ at: "trainers" }, title) : title, el("small", {}, where)));
  return [hint(`Compared with the run of ${data.run.previous}.`), data.changes.length ? el("ul", { class: "lines", id: "changes" }, data.changes.map(line)) : el("p", {}, "Nothing is new, fixed or flaky.")];
}

function drawChecks() {
  const place = (check) => `${check.case} in ${stackName(check.load)} on ${onInWords(check.load_on, stacks.get(check.load).framework)}`;
  const line = (check) => el("li", {}, badge(check.verdict), el("div", {}, el("b", {}, place(check)), el("small", {}, check.detail), resemblances(check)));
  return el("ul", { class: "lines", id: "checks" }, data.checks.map(line));
}

const drawAbout = () => [
  el("p", {}, "These answers come from small models on CPU devices. ckpt-compat can test your own versions, code and checkpoint too. It needs Linux and Python 3.11 or later."),
  el("p", {}, NOT_COVERED, " If your way to checkpoint is not listed, ", el("code", {}, "rehearse"), " tests it."),
  el("p", {}, "On GPUs and TPUs the same code of the libraries writes and reads the files, so expect the same findings there. But a “yes” says nothing of a device's own random state, of its rounding or of NCCL."),
  installing(),
  el("h2", {}, "About this run"),
  aboutTheRun(),
];

pages.set("checks", { menu: "Your checkpoint", title: () => "Your checkpoint", exists: () => data.checks.length > 0, draw: drawChecks });
pages.set("changes", { menu: "Changes", title: () => "Since the previous run", exists: () => Boolean(data.run.previous), draw: drawChanges });
pages.set("about", { menu: "About", title: () => "Run it yourself", draw: drawAbout });
