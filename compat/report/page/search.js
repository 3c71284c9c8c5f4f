// Find findings by a pasted error, or by words and versions. Nothing that was pasted goes into the address.
const LONGEST_ERROR = 100_000; // characters, counted from the end, where the exception is
const LONGEST_QUERY = 80;
const NO_MATCH = "no-match";
const STOP_WORDS = new Set("a an and the to from of in on with my for after when is".split(" "));
const wordsOf = (text) => text.toLowerCase().match(/\d+(\.\d+)+|[\p{L}\d_]+/gu) ?? [];
const looksPasted = (text) => text.length > LONGEST_QUERY || /[\n/\\]|(Error|Exception)\b/.test(text.trim());
const searchable = data.findings.map((finding) => ({
  finding,
  patterns: finding.patterns.map((pattern) => new RegExp(pattern)),
  text: [finding.id, finding.title, finding.reason, finding.words, finding.advice, finding.example?.detail, data.labels[finding.state], data.natures[finding.nature]].join(" ").toLowerCase(),
}));

function matchError(error) {
  const lines = error.slice(-LONGEST_ERROR).replaceAll("\r", "").replace(new RegExp(data.sourceLines, "gm"), "$1");
  const text = lines.replace(/\s+/g, " ");
  return searchable.filter(({ patterns }) => patterns.some((pattern) => pattern.test(text))).map(({ finding }) => finding);
}

// The word before a version can name its package, as in "flax 0.11".
function involvesVersion(finding, version, before) {
  const matches = (each = "") => `${each}.`.startsWith(`${version}.`);
  const library = LIBRARY_NAMES[before] ?? before;
  const named = data.sides.some((side) => library in side.versions);
  const holds = (side) => matches(side.versions[named ? library : data.runtimes[side.framework].lead]);
  if (finding.sides) return data.sides.some((side, n) => finding.sides[n] === "1" && holds(side));
  return finding.where.includes(version);
}

function search(query) {
  const ids = query.split(" ");
  if (query === NO_MATCH || ids.every((id) => findings.has(id))) return ids.map((id) => findings.get(id)).filter(Boolean);
  const byError = matchError(query);
  if (byError.length || looksPasted(query)) return byError;
  const words = wordsOf(query).filter((word) => !STOP_WORDS.has(word));
  const isVersion = (word) => /^\d+\.\d/.test(word ?? "");
  const has = ({ finding, text }, word, n) => (isVersion(word) ? involvesVersion(finding, word, words[n - 1]) : isVersion(words[n + 1]) || text.includes(word));
  return searchable.filter((each) => each.finding.listed && words.every((word, n) => has(each, word, n))).map(({ finding }) => finding);
}

// In the address, a pasted error is replaced by the ids of the findings that match it.
const idsOf = (found) => found.map((finding) => finding.id).join(" ") || NO_MATCH;
const queryForLink = (text) => (looksPasted(text) ? idsOf(search(text)) : text.trim());
