// The download buttons.
import { createElement, elements } from "./dom.js";
import { FORMATTERS } from "./formats.js";
import { store } from "./store.js";

const link = createElement("a");

function downloadCaptions(extension) {
  const { name, segments } = store.recording;
  const timedSegments = store.getTimedSegments();
  const text = FORMATTERS[extension](timedSegments.length ? timedSegments : segments, name);
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  link.download = `${name.replace(/(?<=.)\.[^.]*$/, "")}.${extension}`;
  link.click();
}

for (const button of elements.downloads.elements) button.onclick = () => downloadCaptions(button.value);
store.subscribe(["recordingChange", "segmentAdd", "completionChange"], () => {
  elements.downloads.disabled = !store.isComplete || !store.recording.segments.length;
});
