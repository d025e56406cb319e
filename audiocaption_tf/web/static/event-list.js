// The list of detections, and a badge on the spectrogram for each active one.
import { elements } from "./dom.js";
import { createRow, createScoredCells, scrollToRow } from "./rows.js";
import { createSourceLabel } from "./source-picker.js";
import { store } from "./store.js";

const AUTOSCROLL_MARGIN_PIXELS = 9; // within this distance of its end, the microphone's list scrolls to new rows
const PREROLL_SECONDS = 0.5; // an estimated onset can be up to a block late
const list = elements.events;
const rows = new WeakMap(); // by detection
const badges = new WeakMap(); // by active detection

const playDetection = ({ start, end }) => store.playSpan({ start: Math.max(start - PREROLL_SECONDS, 0), end });

function renderDetection(detection) {
  const { captioner: { metadata }, source, text, score } = detection;
  const isLive = !store.recording.file;
  const shouldScroll = isLive && list.scrollHeight - list.scrollTop - list.clientHeight < AUTOSCROLL_MARGIN_PIXELS;
  if (!rows.has(detection)) rows.set(detection, list.appendChild(createRow(() => playDetection(detection))));
  const heading = createSourceLabel(metadata, source);
  const scoreText = `${Math.round(100 * score)}%`;
  const cells = createScoredCells({ span: detection, heading, text, language: metadata.language, scoreText });
  rows.get(detection).firstChild.replaceChildren(...cells);
  if (shouldScroll) scrollToRow(list.lastChild);

  badges.get(detection)?.remove();
  if (isLive && detection.end === Infinity) {
    badges.set(detection, elements.activeSources.appendChild(createSourceLabel(metadata, source)));
  }
}

store.subscribe(["recordingChange", "detectionsClear"], () => {
  list.replaceChildren();
  elements.activeSources.replaceChildren();
  for (const detection of store.recording.detections) {
    rows.delete(detection);
    renderDetection(detection);
  }
});
store.subscribe(["detectionChange"], renderDetection);
store.subscribe(["detectionRemove"], (detection) => rows.get(detection).remove());
