// Show the page that the address names, once its parts are there. A page is drawn anew only if it is another one.
const MENU = ["checks", "question", "grid", "findings", "workloads", "libraries", "models", "survival", "trainers", "features", "changes", "about"];
const main = byId("main");
let [drawn, turn] = [undefined, 0];

const setMenuOpen = (isOpen) => byId("menu").setAttribute("aria-expanded", String(isOpen));

// What is typed while a part loads could not be understood, and would be wiped when it has come.
function setBusy(isBusy) {
  main.ariaBusy = String(isBusy);
  for (const field of main.querySelectorAll("input, textarea")) field.readOnly = isBusy;
}

function drawPage(page) {
  const title = el("h1", { tabindex: -1 }, page.title());
  const entry = (name) => {
    const node = link({ at: name }, pages.get(name).menu);
    return Object.assign(node, { ariaCurrent: name === (page.under ?? state.at) ? "page" : null });
  };
  document.title = `${page.title()} · ckpt-compat`;
  fill(byId("pages"), MENU.filter((name) => pages.get(name).exists?.() ?? true).map(entry));
  fill(main, title, page.draw());
  setMenuOpen(false);
  if (drawn) title.focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function show() {
  readAddress();
  const [page, own] = [pages.get(state.at), ++turn];
  const lacking = (page.needs?.() ?? []).filter((name) => name && !(name in parts));
  if (lacking.length) setBusy(true);
  const failure = lacking.length > 0 && await Promise.all(lacking.map(loadPart)).then(() => undefined, (error) => error);
  if (own !== turn) return;
  const [key, focused] = [failure ? "failed" : `${state.at} ${page.key?.()}`, document.activeElement?.id];
  if (failure) fill(main, el("p", { role: "alert" }, failure.message));
  else if (key !== drawn) drawPage(page);
  if (!failure) page.update?.();
  if (key === drawn && focused) byId(focused)?.focus({ preventScroll: true });
  drawn = key;
  setBusy(false);
}

byId("menu").addEventListener("click", () => setMenuOpen(byId("menu").ariaExpanded !== "true"));
byId("skip").addEventListener("click", () => main.querySelector("h1")?.focus());
addEventListener("keydown", ({ key }) => key === "Escape" && setMenuOpen(false));
addEventListener("hashchange", show);
show();
