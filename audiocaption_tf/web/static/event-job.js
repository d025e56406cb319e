// Detects the sound events of the displayed file, and again when the selected sources change.
import { Detector } from "./detector.js";
import { elements } from "./dom.js";
import { setMessage } from "./i18n.js";
import { JobRunner, feedSamples } from "./job.js";
import { store } from "./store.js";

const runner = new JobRunner();
let input = null; // `{captioner, samples}` of the displayed file, once it is captioned

async function detectEvents({ captioner, samples }, signal) {
  if (signal.aborted) return;
  store.clearDetections();
  for await (const event of feedSamples(captioner, new Detector(captioner, store.sources), samples, signal)) {
    if (!signal.aborted) store.addEvent(captioner, event);
  }
  if (!signal.aborted) setMessage(elements.eventStatus, "eventCount", store.recording.detections.length);
}

/** Starts detection in `samples`, which belong to the store's recording. */
export function detectInFile(captioner, samples) {
  if (!captioner.hasDetector) return;
  const jobInput = (input = { captioner, samples });
  setMessage(elements.eventStatus, "detecting");
  runner.replaceJob((signal) => detectEvents(jobInput, signal));
}

store.subscribe(["sourcesChange"], () => input && detectInFile(input.captioner, input.samples));
store.subscribe(["recordingChange"], () => {
  runner.abortJob();
  input = null;
  setMessage(elements.eventStatus, "");
});
