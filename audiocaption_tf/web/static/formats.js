// Formats times, and writes captions exactly as cli/formats.py does. The page tests compare the two.

const FORMULA_PREFIX = /^(\s*[=+\-@]|[\t\r])/;
const UNPRINTABLE = /[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069]/gu;
const NAMED_ESCAPES = { "\t": "\\t", "\n": "\\n", "\r": "\\r" };
const SRT_REPLACEMENTS = { "<": "＜", ">": "＞", "{": "｛", "}": "｝" }; // SRT has no escapes
const VTT_REPLACEMENTS = { "<": "&lt;", ">": "&gt;", "&": "&amp;" };

/** Returns `M:SS.s`. */
export function formatTime(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

/** Returns `HH:MM:SS.mmm`. */
function formatTimestamp(seconds) {
  const milliseconds = Math.round(seconds * 1000);
  const hours = String(Math.floor(milliseconds / 3_600_000)).padStart(2, "0");
  return hours + new Date(milliseconds).toISOString().slice(13, 23);
}

function escapeCharacter(character) {
  const hex = character.charCodeAt(0).toString(16);
  return NAMED_ESCAPES[character] ?? (hex.length > 2 ? `\\u${hex}` : `\\x${hex.padStart(2, "0")}`);
}

function formatCue({ start, end, caption }, decimalMark, replacements) {
  const span = `${formatTimestamp(start)} --> ${formatTimestamp(end)}`.replaceAll(".", decimalMark);
  const replaceMarkup = (character) => replacements[character] ?? character;
  const text = caption.text.replace(UNPRINTABLE, escapeCharacter).replace(/[<>{}&]/g, replaceMarkup);
  return `${span}\n${text}\n\n`;
}

/** `formulaGuard` is the prefix that stops a spreadsheet from evaluating `value`. */
function formatTextCell(value, formulaGuard) {
  const escaped = value.replace(UNPRINTABLE, (match) => ("\n\t".includes(match) ? match : escapeCharacter(match)));
  const cell = FORMULA_PREFIX.test(value) ? formulaGuard + escaped : escaped;
  return /[",\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

const formatNumberCell = (value, digits) => value.toFixed(digits).replace(/(?<=\.\d+?)0+$/, "");

function formatRow({ start, end, caption }, fileName) {
  const cells = [
    formatTextCell(fileName, "./"),
    formatNumberCell(start, 3),
    formatNumberCell(end, 3),
    formatTextCell(caption.text, "'"),
    formatNumberCell(caption.specificity, 2),
    formatNumberCell(caption.confidence, 3),
  ];
  return `${cells.join(",")}\n`;
}

/** For each file extension, a function from described segments and the recording's name to the file's text. */
export const FORMATTERS = {
  srt: (segments) =>
    segments.map((segment, index) => `${index + 1}\n${formatCue(segment, ",", SRT_REPLACEMENTS)}`).join(""),
  vtt: (segments) => `WEBVTT\n\n${segments.map((segment) => formatCue(segment, ".", VTT_REPLACEMENTS)).join("")}`,
  csv: (segments, fileName) =>
    `file,start,end,text,specificity,confidence\n${segments.map((segment) => formatRow(segment, fileName)).join("")}`,
};
