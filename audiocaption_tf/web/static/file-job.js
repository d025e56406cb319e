// Captions a decoded file into the store, and then starts its event detection.
import { detectInFile } from "./event-job.js";
import { formatTime } from "./formats.js";
import { feedSamples } from "./job.js";
import { showStatus } from "./notices.js";
import { getSpecificity } from "./specificity.js";
import { showSpectrogram } from "./spectrogram-view.js";
import { store } from "./store.js";
import { Segment, Timeline } from "./timeline.js";

const MAX_CLIP_SECONDS = 30; // up to this, as in `audiocaption caption`, one caption describes the entire file

const iterateSegments = (captioner, samples, signal) =>
  feedSamples(captioner, new Timeline(captioner, getSpecificity), samples, signal);

/** Returns a clip's rows. A summary row is added unless there is one sound, or a segment has the same text. */
async function captionClip(captioner, samples, signal) {
  const seconds = samples.length / captioner.metadata.sample_rate;
  const clip = await new Segment(captioner, await captioner.hear(samples), 0, seconds).describe(getSpecificity());
  const segments = await Array.fromAsync(iterateSegments(captioner, samples, signal));
  if (segments.filter((segment) => !segment.repeatOf).length === 1) {
    return [Object.assign(clip, { start: segments[0].start, end: segments.at(-1).end })];
  }
  if (segments.some((segment) => segment.caption.text === clip.caption.text)) return segments;
  return [Object.assign(clip, { isClipSummary: true }), ...segments];
}

/** Replaces the store's recording with `file`, whose mono `samples` are at the model's rate. */
export async function captionFile(captioner, file, samples, signal) {
  const seconds = samples.length / captioner.metadata.sample_rate;
  store.setComplete(false);
  store.setRecording({ name: file.name, file, segments: [], detections: [] });
  showStatus("captioning", file.name);
  showSpectrogram(samples, captioner.metadata.sample_rate);
  const getSegments = seconds <= MAX_CLIP_SECONDS ? captionClip : iterateSegments;
  for await (const segment of await getSegments(captioner, samples, signal)) {
    store.addSegment(segment);
    if (!store.selectedSegment) store.selectSegment(segment);
  }
  if (signal.aborted) return;
  store.setComplete(true);
  showStatus("fileDone", file.name, store.getTimedSegments().length, formatTime(seconds));
  detectInFile(captioner, samples);
}
