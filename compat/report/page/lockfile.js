// Read the versions in a pasted lock file or list of packages. The text itself goes nowhere.
const LONGEST_LOCK = 8_000_000; // characters
const NAME = String.raw`(?<name>[A-Za-z][\w.-]{0,80})`;
const VERSION = String.raw`v?(?<version>\d+(?:\.\d+)+(?:\.?(?:a|b|rc|dev|post)\d+)*)`;
const PACKAGE_FORMS = [
  String.raw`^name = "${NAME}"\nversion = "${VERSION}`, // uv.lock, poetry.lock, pdm.lock and pylock.toml
  String.raw`"${NAME}": \{[^{}]{0,40000}?"version": "==${VERSION}`, // Pipfile.lock
  String.raw`(?:^|[,\[])[ \t"'-]{0,20}(?:[\w-]{1,40}::)?${NAME}(?:\[[^\]\n]{0,200}\])?(?: *={1,3} *|[ \t]+)${VERSION}(?![.\d]*\*)`, // pip and conda
  String.raw`/${NAME}-${VERSION}(?:(?:\+|%2B)[\w.]+)?-(?:cp|py)\d`, // the URL of a wheel
].map((form) => new RegExp(form, "gm"));

const libraryCalled = (name) => [...libraries].find(([own, { aliases }]) => own === name || aliases.includes(name))?.[0] ?? (name === "pytorch" ? "torch" : undefined);

// Return the release of each library, those that are locked more than once, and the packages that nothing measures.
function readLock(text) {
  const lines = text.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n");
  const matches = PACKAGE_FORMS.flatMap((form) => [...lines.matchAll(form)]);
  const packages = matches.map(({ groups }) => ({ name: groups.name.toLowerCase().replace(/[_.-]+/g, "-"), version: groups.version }));
  const known = Map.groupBy(packages.filter(({ name }) => libraryCalled(name)), ({ name }) => libraryCalled(name));
  const versions = [...known].map(([library, all]) => {
    const own = all.filter(({ name }) => name === library);
    return [library, [...new Set((own.length ? own : all).map(({ version }) => version))]];
  });
  return {
    pins: Object.fromEntries(versions.filter(([, all]) => all.length === 1).map(([library, [version]]) => [library, version])),
    several: versions.filter(([, all]) => all.length > 1),
    unmeasured: data.unmeasured.filter((name) => packages.some((each) => each.name === name)),
  };
}
