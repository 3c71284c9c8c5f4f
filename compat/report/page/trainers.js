// Draw the table of third-party trainers. Each row opens to show what was seen and what ran.
function trainerRows(row) {
  const more = el("tr", { class: "more", id: `trainer-${row.name}`, hidden: "" },
    el("td", { colspan: 5 }, facts(row.facts), row.output && el("pre", { class: "wrap", tabindex: 0 }, row.output)));
  const toggle = ({ currentTarget }) => {
    more.hidden = !more.hidden;
    currentTarget.setAttribute("aria-expanded", String(!more.hidden));
  };
  return [el("tr", {},
    el("th", {}, el("button", { type: "button", "aria-expanded": "false", "aria-controls": more.id, click: toggle }, row.title)),
    el("td", {}, row.version, el("small", {}, row.libraries)),
    el("td", {}, badge(row.answer)),
    el("td", {}, row.lost),
    el("td", { class: "date" }, row.date)), more];
}

const drawTrainers = () => [
  hint("Each was installed from PyPI and run unchanged through ", el("code", {}, "ckpt-compat rehearse"), ", with a tiny model on one CPU device. A library that has no command of its own is called from a short script. ",
    "Each was restarted from an early save, with the same versions, and compared bit for bit with the run that went on. An answer holds for that model and those settings only. Choose a trainer to see what ran."),
  table(parts.tables.trainerHeadings, parts.tables.trainers.map(trainerRows), { class: "trainers", id: "trainers" }),
];

pages.set("trainers", { menu: "Real trainers", title: () => "What real trainers lose in a resume", exists: () => data.has.trainers, needs: () => ["tables"], draw: drawTrainers });
