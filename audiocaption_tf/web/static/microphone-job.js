// Captions the microphone and detects its events. Each run continues the lists and the clock of the previous one.
import { Detector } from "./detector.js";
import { formatTime } from "./formats.js";
import { recordBlocks } from "./microphone.js";
import { showStatus } from "./notices.js";
import { getSpecificity } from "./specificity.js";
import { showSpectrogram } from "./spectrogram-view.js";
import { store } from "./store.js";
import { Timeline } from "./timeline.js";

const SPECTROGRAM_SECONDS = 15;
const MAX_ROWS = 2000;

const recording = { name: "microphone", file: null, segments: [], detections: [] };
let recordedSeconds = 0;
let recentSamples;

function addSegments(segments) {
  for (const segment of segments) {
    store.addSegment(segment);
    store.selectSegment(segment);
    if (recording.segments.length > MAX_ROWS) store.removeSegment(recording.segments[0]);
  }
}

function addEvents(captioner, events = []) {
  for (const event of events) store.addEvent(captioner, event);
  while (recording.detections.length > MAX_ROWS) {
    store.removeDetection(recording.detections.find(({ end }) => end < Infinity));
  }
}

/** Captions the `MediaStream` `mediaStream` until `signal` aborts. */
export async function captionMicrophone(captioner, mediaStream, signal) {
  const { sample_rate: sampleRate, block_size: blockSize } = captioner.metadata;
  const timeline = new Timeline(captioner, getSpecificity, recordedSeconds);
  const detector = captioner.hasDetector ? new Detector(captioner, null, recordedSeconds) : null;
  recentSamples ??= new Float32Array(SPECTROGRAM_SECONDS * sampleRate);
  store.setRecording(recording);
  store.setComplete(true);
  showStatus("listening");
  showSpectrogram(recentSamples, sampleRate, recordedSeconds);
  try {
    for await (const block of recordBlocks(mediaStream, sampleRate, blockSize, signal)) {
      detector?.selectSources(store.sources);
      addEvents(captioner, await detector?.feed(block));
      addSegments(await timeline.feed(block));
      recentSamples.copyWithin(0, block.length).set(block, recentSamples.length - block.length);
      if (!document.hidden) showSpectrogram(recentSamples, sampleRate, timeline.seconds);
      if (timeline.openSegment) store.selectSegment(await timeline.openSegment.describe(getSpecificity()));
    }
  } finally {
    recordedSeconds = timeline.seconds;
    addEvents(captioner, await detector?.close());
    addSegments(await timeline.close());
    showStatus("microphoneOff", formatTime(recordedSeconds));
  }
}
