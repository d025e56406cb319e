// Arithmetic that the page's modules share.

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** `a` and `b` are `Float32Array`s of one length. */
export function computeDotProduct(a, b) {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}
