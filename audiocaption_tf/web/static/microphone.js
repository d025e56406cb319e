// Captures the microphone as blocks of mono samples.
import { Downmixer } from "./downmix.js";
import { PageError } from "./notices.js";

// Speech processing would remove the sounds to be described.
const CONSTRAINTS = { audio: { echoCancellation: false, noiseSuppression: false, autoGainControl: false } };
const ERROR_KEYS = { NotAllowedError: "microphoneDenied", NotFoundError: "microphoneMissing" };

/** Returns the microphone's `MediaStream`, or throws a `PageError`. */
export async function openMicrophone() {
  if (!navigator.mediaDevices) throw new PageError("microphoneInsecure");
  return navigator.mediaDevices.getUserMedia(CONSTRAINTS).catch((error) => {
    throw new PageError(ERROR_KEYS[error.name] ?? "microphoneFailed");
  });
}

export function closeMicrophone(mediaStream) {
  for (const track of mediaStream.getTracks()) track.stop();
}

/** Yields the blocks of `mediaStream` until `signal` aborts. */
export async function* recordBlocks(mediaStream, sampleRate, blockSize, signal) {
  const context = new AudioContext({ sampleRate });
  const downmixer = new Downmixer(sampleRate);
  const queue = [];
  let notify = () => {};
  try {
    await context.audioWorklet.addModule(new URL("recorder.js", import.meta.url));
    const recorder = new AudioWorkletNode(context, "recorder", { numberOfOutputs: 0, processorOptions: { blockSize } });
    recorder.port.onmessage = ({ data }) => notify(queue.push(data));
    const [track] = mediaStream.getAudioTracks();
    signal.onabort = track.onended = () => notify();
    context.createMediaStreamSource(mediaStream).connect(recorder);
    while (!signal.aborted) {
      if (queue.length) yield downmixer.mixChannels(queue.shift());
      else if (track.readyState === "ended") throw new PageError("microphoneDisconnected");
      else await new Promise((resolve) => (notify = resolve));
    }
  } finally {
    context.close();
  }
}
