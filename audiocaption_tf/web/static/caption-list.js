// The list of timed captions.
import { createElement, elements, setText } from "./dom.js";
import { createRow, createSpanLabel, scrollToRow, setCurrentRow } from "./rows.js";
import { store } from "./store.js";

const list = elements.captions;
const rows = new WeakMap(); // by segment

function appendRow(segment) {
  const text = createElement("span", { lang: segment.captioner.metadata.language, textContent: segment.caption.text });
  rows.set(segment, list.appendChild(createRow(() => store.activateSegment(segment), createSpanLabel(segment), text)));
}

store.subscribe(["recordingChange"], ({ segments }) => {
  list.replaceChildren();
  segments.forEach(appendRow);
});
store.subscribe(["segmentAdd"], appendRow);
store.subscribe(["segmentRemove"], (segment) => rows.get(segment).remove());
store.subscribe(["segmentDescribe"], (segment) => {
  if (rows.has(segment)) setText(rows.get(segment).firstChild.lastChild, segment.caption.text);
});
store.subscribe(["segmentSelect"], (segment) => {
  setCurrentRow(list, rows.get(segment));
  if (rows.has(segment)) scrollToRow(rows.get(segment));
});
