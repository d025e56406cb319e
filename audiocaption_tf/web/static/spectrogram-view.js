// The spectrogram with its time axis, the selected segment's highlight and the playhead.
import { createElement, elements } from "./dom.js";
import { formatTime } from "./formats.js";
import { drawSpectrogram } from "./spectrogram.js";
import { store } from "./store.js";

const TICK_FRACTIONS = [0, 0.25, 0.5, 0.75, 1];
let range = { start: 0, seconds: 1 };

const formatOffset = (time) => `${(100 * (time - range.start)) / range.seconds}%`;

function renderHighlight() {
  const segment = store.selectedSegment;
  elements.highlight.hidden = !segment || Boolean(segment.isClipSummary);
  if (!segment) return;
  Object.assign(elements.highlight.style, {
    left: formatOffset(segment.start),
    right: `calc(100% - ${formatOffset(segment.end)})`,
  });
}

/** Shows `samples`, the last of which is at `endSeconds`. */
export function showSpectrogram(samples, sampleRate, endSeconds = samples.length / sampleRate) {
  const seconds = samples.length / sampleRate;
  range = { start: endSeconds - seconds, seconds };
  drawSpectrogram(elements.spectrogram, samples);
  const times = TICK_FRACTIONS.map((fraction) => range.start + fraction * seconds);
  const labels = times.map((time) => createElement("span", { textContent: time < 0 ? "" : formatTime(time) }));
  elements.axis.replaceChildren(...labels);
  renderHighlight();
}

/** A `time` of 0 hides the playhead. */
export function showPlayhead(time) {
  elements.playhead.hidden = !time;
  elements.playhead.style.left = formatOffset(time);
}

store.subscribe(["segmentSelect"], renderHighlight);
