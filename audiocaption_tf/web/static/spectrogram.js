// Draws a spectrogram. It is for display only: the model has its own front end.
import { FFT_SIZE, computePowerSpectrum } from "./fft.js";

const RANGE_DB = 70;
const MIN_PEAK_DB = 10; // so that normalization does not make a noise floor look loud
const MIN_POWER = 1e-12;
const FREQUENCY_EXPONENT = 1.8; // gives low frequencies more rows
const COLOR_STOPS = [[11, 8, 24], [60, 20, 100], [168, 39, 95], [244, 122, 70], [255, 244, 190]];
const COLOR_COUNT = 256;

function interpolateColor(fraction) {
  const position = fraction * (COLOR_STOPS.length - 1);
  const [low, high] = [COLOR_STOPS[Math.floor(position)], COLOR_STOPS[Math.ceil(position)]];
  return [...low.map((value, channel) => value + (high[channel] - value) * (position % 1)), 255];
}

const colors = Array.from({ length: COLOR_COUNT }, (_, index) => interpolateColor(index / (COLOR_COUNT - 1)));
const PALETTE = new Uint32Array(Uint8ClampedArray.from(colors.flat()).buffer); // one RGBA pixel in each element

function findPeakIndex(samples, start, end) {
  let peakIndex = start;
  for (let i = start, peak = 0; i < end; i++) {
    if (Math.abs(samples[i]) <= peak) continue;
    peak = Math.abs(samples[i]);
    peakIndex = i;
  }
  return peakIndex;
}

/** Returns `height * width` levels in dB. A column is centered on its peak sample, so that a click stays visible. */
function computeLevels(samples, width, height) {
  const getBin = (row) => Math.floor((FFT_SIZE / 2) * (1 - row / height) ** FREQUENCY_EXPONENT);
  const getSampleIndex = (column) => Math.floor((column * samples.length) / width);
  const binEdges = Uint16Array.from({ length: height + 1 }, (_, row) => getBin(row));
  const frame = new Float32Array(FFT_SIZE);
  const powers = new Float64Array(FFT_SIZE / 2 + 1);
  const levels = new Float32Array(width * height);
  for (let column = 0; column < width; column++) {
    const start = findPeakIndex(samples, getSampleIndex(column), getSampleIndex(column + 1)) - FFT_SIZE / 2;
    frame.fill(0).set(samples.subarray(Math.max(start, 0), start + FFT_SIZE), Math.max(-start, 0));
    computePowerSpectrum(frame, powers);
    for (let row = 0; row < height; row++) {
      let power = MIN_POWER;
      for (let bin = binEdges[row + 1]; bin <= binEdges[row]; bin++) power = Math.max(power, powers[bin]);
      levels[row * width + column] = 10 * Math.log10(power);
    }
  }
  return levels;
}

/** Fills `canvas` with the spectrogram of `samples`, a mono `Float32Array`. */
export function drawSpectrogram(canvas, samples) {
  const levels = computeLevels(samples, canvas.width, canvas.height);
  let peakDb = MIN_PEAK_DB;
  for (let i = 0; i < levels.length; i++) peakDb = Math.max(peakDb, levels[i]);
  const image = new ImageData(canvas.width, canvas.height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let i = 0; i < levels.length; i++) {
    pixels[i] = PALETTE[Math.floor(Math.max(1 + (levels[i] - peakDb) / RANGE_DB, 0) * (COLOR_COUNT - 1))];
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}
