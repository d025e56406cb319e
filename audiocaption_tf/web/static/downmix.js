// Mixes channels to mono with the algorithm that runtime/downmix.py documents. The page tests compare the two.
import { computeDotProduct } from "./math.js";

const WINDOW_SECONDS = 0.064;
const INACTIVE_POWER_RATIO = 1e-3;
const INVERTED_CORRELATION = -0.5;
const MIN_OFFSET_RATIO = 0.25;

function computeMean(samples) {
  let sum = 0;
  for (let i = 0; i < samples.length; i++) sum += samples[i];
  return sum / samples.length;
}

/** Returns each channel's weight in one window, and the DC offset to subtract. */
function computeCoefficients(channels) {
  const frameCount = channels[0].length;
  const means = channels.map(computeMean);
  const computeCovariance = (a, b) => computeDotProduct(channels[a], channels[b]) / frameCount - means[a] * means[b];
  const variances = channels.map((_, index) => Math.max(computeCovariance(index, index), 0));
  const maxVariance = Math.max(...variances);
  const loudestIndex = Math.max(variances.indexOf(maxVariance), 0); // -1 for NaN samples, which are rejected later
  const signs = variances.map((variance, index) => {
    if (variance < INACTIVE_POWER_RATIO * maxVariance) return 0;
    if (index === loudestIndex) return 1;
    return computeCovariance(index, loudestIndex) < INVERTED_CORRELATION * Math.sqrt(variance * maxVariance) ? -1 : 1;
  });
  const activeSigns = signs.filter(Boolean);
  const weights = signs.map((sign) => (sign * activeSigns[0]) / activeSigns.length);
  const offsets = means.map((mean, index) => (mean ** 2 > MIN_OFFSET_RATIO ** 2 * variances[index] ? mean : 0));
  return { weights, offset: offsets.reduce((sum, offset, index) => sum + weights[index] * offset, 0) };
}

export class Downmixer {
  #windowFrames;
  #previous = null;

  constructor(sampleRate) {
    this.#windowFrames = Math.round(sampleRate * WINDOW_SECONDS);
  }

  /** Returns the mono mix of `channels`, `Float32Array`s of one length that follow those of the previous call. */
  mixChannels(channels) {
    const mono = new Float32Array(channels[0].length);
    if (this.#previous?.weights.length !== channels.length) this.#previous = null;
    for (let start = 0; start < mono.length; start += this.#windowFrames) {
      const windows = channels.map((channel) => channel.subarray(start, start + this.#windowFrames));
      const frameCount = windows[0].length;
      const current = this.#previous && frameCount < this.#windowFrames ? this.#previous : computeCoefficients(windows);
      const previous = this.#previous ?? current;
      const output = mono.subarray(start, start + frameCount);
      const step = 1 / (this.#windowFrames - 1); // the coefficients ramp linearly from `previous` to `current`
      const offsetSlope = (current.offset - previous.offset) * step;
      if (previous.offset || offsetSlope) {
        for (let i = 0; i < frameCount; i++) output[i] = -previous.offset - offsetSlope * i;
      }
      for (const [channel, samples] of windows.entries()) {
        const weight = previous.weights[channel];
        const weightSlope = (current.weights[channel] - weight) * step;
        for (let i = 0; i < frameCount; i++) output[i] += samples[i] * (weight + weightSlope * i);
      }
      this.#previous = current;
    }
    return mono;
  }
}
