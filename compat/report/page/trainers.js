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

function drawTrainers() {
  if (data.trainers.length) addTo("trainers", table(data.trainerHeadings, data.trainers.map(trainerRows), { class: "trainers" }));
}
