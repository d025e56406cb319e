// The search box, its results and their player.
import { createElement, elements, setMediaFile } from "./dom.js";
import { setMessage } from "./i18n.js";
import { PageError, showError } from "./notices.js";
import { createRow, createScoredCells, setCurrentRow } from "./rows.js";

const RESULT_COUNT = 10;
const { query, results: list, preview } = elements;
const rows = new WeakMap(); // by segment; a reused row keeps the focus while indexing updates the list
let searchIndex = null;
let playingSegment = null;
let requestCount = 0;

function playSegment(file, segment) {
  playingSegment = segment;
  setCurrentRow(list, rows.get(segment));
  // With a media fragment, the browser seeks to the start and pauses at the end.
  setMediaFile(preview, file, `#t=${segment.start.toFixed(3)},${segment.end.toFixed(3)}`);
  preview.play().catch(() => {}); // rejects when a pause or another result interrupts it
}

function renderRow({ path, file, segment, score }) {
  if (!rows.has(segment)) {
    const heading = createElement("bdi", { textContent: path });
    const { language } = searchIndex.captioner.metadata;
    const cells = createScoredCells({ span: segment, heading, text: segment.caption.text, language });
    rows.set(segment, createRow(() => playSegment(file, segment), ...cells));
  }
  const button = rows.get(segment).firstChild;
  button.lastChild.textContent = score.toFixed(2);
  button.ariaCurrent = segment === playingSegment ? "true" : null;
  return rows.get(segment);
}

/** Returns the results for the query, and the arguments of `setMessage` for a note about them. */
async function runQuery() {
  if (!query.value.trim()) return [[], [""]];
  try {
    const { results, hasKnownWord } = await searchIndex.rankFiles(query.value);
    return [results, [hasKnownWord ? "" : results.length ? "pathMatchesOnly" : "unknownQuery"]];
  } catch (error) {
    if (error instanceof PageError) return [[], [error.message, ...error.parameters]];
    throw error;
  }
}

/** Shows the results of the query among the files indexed so far. */
export async function updateResults() {
  const requestId = ++requestCount;
  const [results, note] = await runQuery();
  if (requestId !== requestCount) return;
  setMessage(elements.queryNote, ...note);
  const newRows = results.slice(0, RESULT_COUNT).map(renderRow);
  const focusedElement = document.activeElement;
  if (newRows.length === list.children.length && newRows.every((row, index) => row === list.children[index])) return;
  list.replaceChildren(...newRows);
  if (list.contains(focusedElement)) focusedElement.focus({ preventScroll: true });
}

export function setSearchIndex(newIndex) {
  searchIndex = newIndex;
  requestCount++;
  query.disabled = false;
  list.replaceChildren();
  setMediaFile(preview, null);
}

query.oninput = () => updateResults().catch(showError);
// Each player pauses the other.
preview.addEventListener("play", () => elements.player.pause());
elements.player.addEventListener("play", () => preview.pause());
