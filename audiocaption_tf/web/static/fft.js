// The power spectrum of a real frame, from a radix-2 complex FFT of half its size.

export const FFT_SIZE = 512;
const HALF_SIZE = FFT_SIZE / 2;
const buildTable = (length, getEntry) => Float64Array.from({ length }, (_, i) => getEntry((Math.PI * i) / HALF_SIZE));
const HANN = buildTable(FFT_SIZE, (angle) => 0.5 - 0.5 * Math.cos(angle));
const COS = buildTable(HALF_SIZE + 1, Math.cos);
const SIN = buildTable(HALF_SIZE + 1, Math.sin);
const reverseBits = (index) => parseInt([...(index + HALF_SIZE).toString(2).slice(1)].reverse().join(""), 2);
const BIT_REVERSED = Uint16Array.from({ length: HALF_SIZE }, (_, index) => reverseBits(index));
const real = new Float64Array(HALF_SIZE);
const imaginary = new Float64Array(HALF_SIZE);

function transformInPlace() {
  for (let distance = 1; distance < HALF_SIZE; distance *= 2) {
    for (let offset = 0; offset < distance; offset++) {
      const twiddleIndex = (offset * HALF_SIZE) / distance;
      const cos = COS[twiddleIndex];
      const sin = SIN[twiddleIndex];
      for (let a = offset; a < HALF_SIZE; a += 2 * distance) {
        const b = a + distance;
        const productReal = real[b] * cos + imaginary[b] * sin;
        const productImaginary = imaginary[b] * cos - real[b] * sin;
        real[b] = real[a] - productReal;
        imaginary[b] = imaginary[a] - productImaginary;
        real[a] += productReal;
        imaginary[a] += productImaginary;
      }
    }
  }
}

/** Writes the `FFT_SIZE / 2 + 1` powers of `frame`, `FFT_SIZE` samples under a Hann window, to `powers`. */
export function computePowerSpectrum(frame, powers) {
  for (let i = 0; i < HALF_SIZE; i++) {
    real[BIT_REVERSED[i]] = HANN[2 * i] * frame[2 * i];
    imaginary[BIT_REVERSED[i]] = HANN[2 * i + 1] * frame[2 * i + 1];
  }
  transformInPlace();
  // A bin and its mirror image give the spectra of the even and the odd samples, which the last butterfly combines.
  for (let bin = 0; bin <= HALF_SIZE; bin++) {
    const a = bin % HALF_SIZE;
    const b = (HALF_SIZE - bin) % HALF_SIZE;
    const oddReal = imaginary[a] + imaginary[b];
    const oddImaginary = real[b] - real[a];
    const binReal = real[a] + real[b] + oddReal * COS[bin] + oddImaginary * SIN[bin];
    const binImaginary = imaginary[a] - imaginary[b] + oddImaginary * COS[bin] - oddReal * SIN[bin];
    powers[bin] = (binReal * binReal + binImaginary * binImaginary) / 4;
  }
}
