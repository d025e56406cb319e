// Decodes a file to mono samples. The browser decodes and resamples all of it in memory, hence the limits.
import { createElement, setMediaFile } from "./dom.js";
import { Downmixer } from "./downmix.js";
import { formatTime } from "./formats.js";
import { computeDotProduct } from "./math.js";
import { PageError } from "./notices.js";

const MAX_MINUTES = 20;
const MAX_MEGABYTES = 500;
const MAX_MISSING_SECONDS = 0.5;

/** Returns the duration in seconds that a `tag` element reports, or 0 if the browser cannot determine it. */
async function probeDuration(file, tag) {
  const media = createElement(tag, { preload: "metadata" });
  setMediaFile(media, file);
  const waitForEvent = (type) => new Promise((resolve) => (media[`on${type}`] = media.onerror = resolve));
  await waitForEvent("loadedmetadata");
  if (media.duration === Infinity && !media.error) {
    // MediaRecorder's WebM has no duration in its header. A seek past the end makes the demuxer find it.
    media.currentTime = Number.MAX_SAFE_INTEGER;
    if (media.seeking) await waitForEvent("seeked");
  }
  const { duration } = media;
  setMediaFile(media, null); // releases the decoder, since browsers limit their number
  return Number.isFinite(duration) ? duration : 0;
}

function checkDuration(file, seconds) {
  if (seconds > MAX_MINUTES * 60) throw new PageError("tooLong", file.name, MAX_MINUTES);
}

/** `decodeAudioData` ignores timestamps, so a late start or a gap shows only as audio shorter than the file. */
function createTimingWarning(file, audioSeconds, fileSeconds) {
  if (fileSeconds - audioSeconds <= MAX_MISSING_SECONDS) return null;
  return new PageError("missingAudio", file.name, formatTime(audioSeconds), formatTime(fileSeconds));
}

/** Returns `samples`, a `Float32Array` at `sampleRate`, and `warning`, a `PageError` or null. Throws a `PageError`. */
export async function decodeFile(file, sampleRate) {
  if (file.size > MAX_MEGABYTES * 1e6) throw new PageError("tooLarge", file.name, MAX_MEGABYTES);
  // In Firefox, <audio> ignores the video track's duration; <video> can fail on an unsupported video codec.
  const fileSeconds = (await probeDuration(file, "video")) || (await probeDuration(file, "audio"));
  checkDuration(file, fileSeconds);
  const buffer = await file
    .arrayBuffer()
    .then((bytes) => new OfflineAudioContext(1, 1, sampleRate).decodeAudioData(bytes))
    .catch(() => Promise.reject(new PageError("undecodable", file.name)));
  checkDuration(file, buffer.duration); // the header may be wrong
  const channels = Array.from({ length: buffer.numberOfChannels }, (_, index) => buffer.getChannelData(index));
  const samples = new Downmixer(sampleRate).mixChannels(channels);
  if (!Number.isFinite(computeDotProduct(samples, samples))) throw new PageError("notFinite", file.name);
  return { samples, warning: createTimingWarning(file, buffer.duration, fileSeconds) };
}
