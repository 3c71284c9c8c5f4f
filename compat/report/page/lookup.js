// Look an answer up in the tables that report/site/answers.py has laid out. Nothing is judged here.
const STAGES_WORST_FIRST = ["resolve", "import", "train", "save", "load", null];

function tablesOf(workload) {
  const tables = parts[answersPart(workload)];
  for (const composed of tables.isUnpacked ? [] : Object.values(tables.composed)) {
    for (const library of composed.libraries) {
      library.releases = library.releases.map(([version, day, isOffered, row, beside, ...bits], position) =>
        ({ version, day, isOffered, row, beside, position, bits: bits.map(BigInt) }));
      library.byVersion = new Map(library.releases.map((release) => [release.version, release]));
    }
  }
  return Object.assign(tables, { isUnpacked: true });
}

// A foundation such as NumPy is measured once for each series.
function releaseOf(library, version) {
  const series = (text) => text.split(".", 2).join(".");
  return library.byVersion.get(version) ?? (library.isFoundation && version ? library.releases.find((each) => series(each.version) === series(version)) : undefined);
}

// Return why two of these releases, one for each library, may not work together. Some may be missing.
// With `own`, only the pairs with that release count.
function troubleOf(composed, releases, own) {
  const found = composed.libraries.flatMap((one, n) => composed.libraries.slice(n + 1).flatMap((other, m) => {
    const pair = [releases[n], releases[n + 1 + m]];
    const trouble = pair.every(Boolean) && (!own || pair.includes(own)) && composed.troubles[composed.rows[composed.pairs[`${one.name} ${other.name}`][pair[0].position]][pair[1].position]];
    return trouble ? [{ ...trouble, pair }] : [];
  }));
  return found.sort((a, b) => STAGES_WORST_FIRST.indexOf(a.stage) - STAGES_WORST_FIRST.indexOf(b.stage))[0];
}

function measuredAnswer(tables, composed, save, load, move) {
  const byMove = save.stack && load.stack && tables.measured[JSON.stringify([save.stack, load.stack])];
  if (!byMove) return undefined;
  // A stack that stands in for typed releases has further packages, which the reader may not have.
  const known = composed && !(save.isNamed && load.isNamed) ? composed.bits : -1;
  const bits = BigInt(tables.stackBits[save.stack][0]) & BigInt(tables.stackBits[load.stack][1]) & BigInt(known);
  return { number: byMove[move] ?? byMove.same, bits, places: [save.stack, load.stack], cell: cellAt(save.stack, load.stack) };
}

function composedAnswer(composed, save, load, move) {
  const sides = composed && [save, load].map((side) => composed.libraries.map((library) => releaseOf(library, side.versions[library.name])));
  if (!sides || !sides.flat().every(Boolean)) return undefined;
  const [saving, loading] = sides;
  const signature = (library, n) => composed.rows[library.signatures[move][saving[n].row]][loading[n].row];
  const ending = composed.libraries.reduce((node, library, n) => composed.nodes[node][signature(library, n)], composed.roots[move]);
  const wasBeside = (releases, n) => composed.libraries.every((library, m) => library.isFoundation || releases[n].beside[m] === releases[m].version);
  const isExact = composed.libraries.some((library, n) => !library.isFoundation && sides.every((releases) => wasBeside(releases, n)));
  const troubles = sides.map((releases) => troubleOf(composed, releases)).filter(Boolean);
  const trouble = troubles.find(({ stage }) => stage) ?? troubles[0];
  return {
    number: composed.endings[ending][3 * isExact + (!trouble ? 0 : trouble.stage ? 1 : 2)],
    bits: saving.reduce((bits, release, n) => bits & release.bits[0] & loading[n].bits[1], BigInt(composed.bits)),
    places: sides.map(([first]) => `==${first.version}`),
    trouble,
    beyond: composed.beyond,
  };
}

function narrowedToModel({ models }, { number, places }, model) {
  if (!models) return number;
  const family = !model ? 0 : Object.hasOwn(models.types, model) ? models.types[model] : 1;
  const [row, column] = places.map((place) => models.rowOf[place]);
  const pairs = models.narrowed[models.rows[models.cases[family][row]][column]];
  return pairs[pairs.findIndex((each, n) => n % 2 === 0 && each === number) + 1];
}

// Return the answer between two sides, or nothing if the tables do not have them.
function lookUp(workload, save, load, askedMove, model = "") {
  const tables = tablesOf(workload);
  const family = `${save.framework}-${load.framework}`;
  const move = data.moves[family]?.[askedMove] ? askedMove : "same";
  const composed = composedBetween(workload, save, load);
  const found = measuredAnswer(tables, composed, save, load, move) ?? composedAnswer(composed, save, load, move);
  if (!found) return undefined;
  const row = tables.answers[narrowedToModel(tables, found, model)];
  return { ...found, ...Object.fromEntries(tables.fields.map((field, n) => [field, tables.values[row[n]]])), workload, model, move, family };
}

// Fill in the model's name, and the sentence about two libraries that may not work together.
function inWords({ trouble, model }, text) {
  const sentence = () => trouble.sentence.replace(/\{([01])\}/g, (_, n) => trouble.pair[n].version);
  return text.replaceAll("{trouble}", sentence).replaceAll("{model}", () => model);
}

function edgeCasesOf(answer) {
  const applies = ({ id, bits, moves, needsModel }) => (BigInt(bits) & answer.bits) > 0n && moves.split(",").includes(`${answer.family} ${answer.move}`)
    && !answer.findings.includes(id) && !(needsModel && answer.hasModel);
  return answer.absent ? [] : tablesOf(answer.workload).ranges.filter(applies).map(({ id }) => id);
}

function curesFor(answer, id) {
  const bits = tablesOf(answer.workload).ranges.find((range) => range.id === id)?.cures.map(BigInt) ?? [];
  return (findings.get(id).cures ?? []).filter((_, n) => bits[n] === 0n || (bits[n] & answer.bits) > 0n);
}

const wordOf = (answer) => (!answer ? "unknown" : answer.absent ? "unsupported" : answer.word);
