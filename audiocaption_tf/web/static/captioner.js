// Runs a model on LiteRT.js, as specified in docs/tflite.md. It has no dependency on the page.
import { Tensor, getGlobalLiteRtPromise, loadAndCompile, loadLiteRt } from "@litertjs/core";

const EMBEDDING_SIZE = 512;

const mapValues = (record, transform) =>
  Object.fromEntries(Object.entries(record).map(([name, value]) => [name, transform(value)]));

/** Loads LiteRT.js's WebAssembly module, which all models share. */
export function loadRuntime() {
  return getGlobalLiteRtPromise() ?? loadLiteRt(new URL("../wasm/", import.meta.resolve("@litertjs/core")).href);
}

/** One .tflite file: a captioning model or the text encoder. */
export class Model {
  /** `source` is the URL or the `Uint8Array` of a .tflite file, and `metadata` is its metadata.json. */
  static async load(source, metadata) {
    await loadRuntime();
    return new this(await loadAndCompile(source, { accelerator: "wasm" }), metadata);
  }

  constructor(compiledModel, metadata) {
    this.compiledModel = compiledModel;
    this.metadata = metadata;
  }

  /** Runs a signature on typed arrays. Tensors are in WebAssembly memory, which is not garbage-collected. */
  async runSignature(signature, arrays) {
    const inputs = mapValues(arrays, (array) => new Tensor(array, [array.length]));
    let outputs = {};
    try {
      outputs = await this.compiledModel.run(signature, inputs);
      return mapValues(outputs, (tensor) => tensor.toTypedArray());
    } finally {
      for (const tensor of [...Object.values(inputs), ...Object.values(outputs)]) tensor.delete();
    }
  }
}

export class Captioner extends Model {
  get hasDetector() {
    return "detect" in this.compiledModel.signatures;
  }

  /** Whether `describe` gives an embedding in the text encoder's space. */
  get hasEmbedding() {
    const outputs = this.compiledModel.signatures.describe.getOutputDetails();
    return outputs.some(({ name, shape }) => name === "embedding" && shape[0] === EMBEDDING_SIZE);
  }

  /** Runs `listen` on at most `metadata.block_size` samples. */
  listen(samples, state = new Float32Array(this.metadata.state_size)) {
    const audio = new Float32Array(this.metadata.block_size);
    audio.set(samples);
    return this.runSignature("listen", { audio, state });
  }

  /** Runs `detect`, without a cooldown, on the output `state` of `listen`. */
  detect(state, detector_state, thresholds) {
    return this.runSignature("detect", { state, detector_state, thresholds, cooldown: Float32Array.of(0) });
  }

  /** Yields views of `samples` with `metadata.block_size` samples each. The last may be shorter. */
  *splitBlocks(samples) {
    const blockSize = this.metadata.block_size;
    for (let start = 0; start < samples.length; start += blockSize) yield samples.subarray(start, start + blockSize);
  }

  /** Encodes `samples`, a mono `Float32Array` at `metadata.sample_rate`, and returns the state for `describe`. */
  async hear(samples) {
    let state;
    for (const block of this.splitBlocks(samples)) ({ state } = await this.listen(block, state));
    return state;
  }

  /** Decodes a caption from `state`. `specificity` is in nats; at 0 the model chooses it. */
  async describe(state, specificity = 0) {
    const outputs = await this.runSignature("describe", { state, specificity: Float32Array.of(specificity) });
    const text = new TextDecoder().decode(outputs.text.subarray(0, outputs.length[0]));
    const { sources, embedding } = outputs;
    return { text, specificity: outputs.specificity[0], confidence: outputs.confidence[0], sources, embedding };
  }
}
