// Find findings by a pasted error, or by words and versions. Nothing that was pasted goes into the address.
const LONGEST_LOG = 262_144; // characters, counted from the end, where the exception is
const LONGEST_QUERY = 80;
const NO_MATCH = "no-match";
const STOP_WORDS = new Set("a an and the to from of in on with my for after when is v".split(" "));
const plainly = (text) => text.toLowerCase().replace(/(optimi|seriali|initiali)s/g, "$1z");
const wordsOf = (text) => plainly(text).replace(/hugging\s+face/g, "huggingface").replace(/([a-z]{2}|\bv)(\d+\.\d)/g, "$1 $2").match(/\d+(\.\d+)+|[\p{L}\d_]+/gu) ?? [];
const looksPasted = (text) => text.length > LONGEST_QUERY || /[\n/\\]|(Error|Exception)\b/.test(text.trim());
const once = (build, built) => () => (built ??= build());
const searchable = once(() => data.findings.map((finding) => {
  const names = Object.keys(finding.libraries ?? {}).flatMap((name) => [name, libraryName(name), ...libraries.get(name).aliases, ...libraries.get(name).nicknames]);
  const own = [finding.id, finding.title, finding.reason, finding.words, finding.advice, finding.detail, data.labels[finding.state], data.natures[finding.nature]];
  const compiled = (patterns = []) => patterns.map((pattern) => new RegExp(pattern));
  return { finding, patterns: compiled(finding.patterns), sure: compiled(finding.sure), text: plainly([...own, ...names].join(" ")) };
}));
const inLogs = once(() => Object.fromEntries(Object.entries(parts.findings.logs.patterns).map(([name, pattern]) => [name, new RegExp(pattern, "gm")])));

// This and the next two functions do what findings/logs.py and findings/recognition.py do for the commands.
function errorsIn(log) {
  const { messageLines, line: longestLine, halfAnError: half } = parts.findings.logs.limits;
  const byRank = new Map();
  for (const raw of log.slice(-LONGEST_LOG).replace(inLogs().colour, "").split(/\r*\n|\r/)) {
    const line = raw.slice(0, longestLine).replace(inLogs().time, "");
    const prefix = line.match(inLogs().prefix)?.[0] ?? "";
    if (!byRank.has(prefix.trim())) byRank.set(prefix.trim(), []);
    byRank.get(prefix.trim()).push(line.slice(prefix.length).replace(inLogs().backslash, "/").trimEnd());
  }
  const blocks = [...byRank.values()].flatMap((own) => own.join("\n").split(inLogs().start)).flatMap((block) => {
    const lines = block.split("\n");
    const parts = [lines.splice(0, lines.findLastIndex((line) => line.includes('File "')) + 1 + messageLines)];
    while (lines.length) parts.push(lines.splice(0, messageLines));
    return parts.map((part) => part.join("\n").replace(inLogs().source, "$1").replace(/\s+/g, " ").trim());
  });
  return [...new Set(blocks)].filter(Boolean).map((text) => (text.length > 2 * half ? `${text.slice(0, half)} ${text.slice(-half)}` : text));
}

function rank(error) {
  const matches = (patterns) => patterns.some((pattern) => pattern.test(error));
  const found = searchable().filter(({ patterns }) => matches(patterns));
  const shown = found.filter(({ sure }) => matches(sure));
  const words = new Set(error.match(inLogs().word));
  const likeness = ({ usual }) => {
    const own = usual ? usual.split(" ") : [];
    const shared = own.filter((word) => words.has(word)).length;
    return shared / Math.max(1, words.size + own.length - shared);
  };
  const ranked = (shown.length ? shown : found).map(({ finding }) => finding).sort((a, b) => likeness(b) - likeness(a) || (a.id < b.id ? -1 : 1));
  return ranked.map(({ id }) => ({ id, sure: shown.length === 1 }));
}

function explainLog(log) {
  const matches = errorsIn(log).flatMap(rank);
  const sure = new Set(matches.filter((match) => match.sure).map(({ id }) => id));
  const ids = [...new Set(matches.map(({ id }) => id))].sort((a, b) => sure.has(b) - sure.has(a));
  return ids.map((id) => ({ id, sure: sure.has(id) }));
}

const matchError = (error) => explainLog(error).map(({ id }) => findings.get(id));

// The word before a version can name its library, as in "flax 0.11". A bare version can be one of any library.
function involvesVersion(finding, version, before) {
  const named = [...libraries].filter(([name, { aliases, nicknames }]) => [name, ...aliases, ...nicknames].some((each) => each.split("-").includes(before))).map(([name]) => name);
  const own = libraries.has(before) ? [before] : named;
  const holds = ([name, bits]) => (!own.length || own.includes(name)) && parts.findings.releases[name]?.some((each, n) => bits[n] === "1" && `${each}.`.startsWith(`${version}.`));
  return finding.libraries ? Object.entries(finding.libraries).some(holds) : finding.where.includes(version);
}

function search(query) {
  const ids = query.split(" ");
  if (query === NO_MATCH || ids.every((id) => findings.has(id))) return ids.map((id) => findings.get(id)).filter(Boolean);
  const byError = matchError(query);
  if (byError.length || query.length > LONGEST_QUERY || /[\n/\\]/.test(query.trim())) return byError;
  // One short line of an error is too little to name its cause, and is searched as words.
  const words = wordsOf(query.replace(/[\w.]+\.(?=\w*(Error|Exception)\b)/, "")).filter((word) => !STOP_WORDS.has(word));
  const isVersion = (word) => /^\d+\.\d/.test(word ?? "");
  const has = ({ finding, text }, word, n) => (isVersion(word) ? involvesVersion(finding, word, words[n - 1]) : text.includes(word));
  return searchable().filter((each) => each.finding.listed && words.every((word, n) => has(each, word, n))).map(({ finding }) => finding);
}

// In the address, a pasted error is replaced by the ids of the findings that match it.
const idsOf = (found) => found.map((finding) => finding.id).join(" ") || NO_MATCH;
const queryForLink = (text) => (looksPasted(text) ? idsOf(search(text)) : text.trim());
