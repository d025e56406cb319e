// The rows of the caption, event and search lists. A row is an `<li>` with one button.
import { createElement } from "./dom.js";
import { formatTime } from "./formats.js";
import { setMessage } from "./i18n.js";
import { clamp } from "./math.js";

export function createRow(onclick, ...cells) {
  const row = createElement("li");
  row.appendChild(createElement("button", { onclick })).append(...cells);
  return row;
}

/** Returns an element with the time span of `segment`, in seconds. Its `end` may be `Infinity`. */
export function createSpanLabel(segment) {
  const label = createElement("span", { className: "time-span" });
  const endText = segment.end < Infinity ? formatTime(segment.end) : "…";
  if (segment.isClipSummary) setMessage(label, "clipSummary");
  else label.textContent = `${formatTime(segment.start)} – ${endText}`;
  return label;
}

/** Returns the cells of a row in a `.scored` list. `heading` is an element, and `text` a caption in `language`. */
export function createScoredCells({ span, heading, text, language, scoreText }) {
  return [
    createSpanLabel(span),
    Object.assign(heading, { className: "heading" }),
    createElement("span", { className: "text", lang: language, textContent: text }),
    createElement("span", { className: "score", textContent: scoreText }),
  ];
}

/** Marks `row` as the only current one of `list`, or none if it is undefined. */
export function setCurrentRow(list, row) {
  list.querySelector("[aria-current]")?.removeAttribute("aria-current");
  if (row) row.firstChild.ariaCurrent = "true";
}

/** Scrolls only the list; `scrollIntoView` would also scroll the page. */
export function scrollToRow(row) {
  const list = row.parentNode;
  list.scrollTop = clamp(list.scrollTop, row.offsetTop + row.offsetHeight - list.clientHeight, row.offsetTop);
}
