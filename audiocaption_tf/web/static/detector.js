// Converts blocks of audio to sound events, as specified in docs/tflite.md. It has no dependency on the page.

const START_EVENT = 1;
const [DEFAULT_THRESHOLD, DISABLED_THRESHOLD] = [0, 1];

/** Yields events like Python's `SoundEvent`: `{kind, source, score, time, text}`. Requires `captioner.hasDetector`. */
export class Detector {
  #captioner;
  #thresholds;
  #offsetSeconds;
  #state;
  #detectorState;
  #sampleCount = 0;
  #blockCount = 0;
  #activeTexts = new Map(); // the caption of each source that has started and not ended

  /** `sources` is as for `selectSources`. `offsetSeconds` is the time of the first sample. */
  constructor(captioner, sources = null, offsetSeconds = 0) {
    this.#captioner = captioner;
    this.#offsetSeconds = offsetSeconds;
    this.#detectorState = new Float32Array(captioner.metadata.detector_state_size);
    this.selectSources(sources);
  }

  /** `sources` is an array of names, or null for all. The active event of any other source ends with the next block. */
  selectSources(sources) {
    const names = this.#captioner.metadata.sources;
    const unknownName = sources?.find((name) => !names.includes(name));
    if (unknownName !== undefined) throw new RangeError(`there is no source "${unknownName}"`);
    const getThreshold = (name) => (!sources || sources.includes(name) ? DEFAULT_THRESHOLD : DISABLED_THRESHOLD);
    this.#thresholds = Float32Array.from(names, getThreshold);
  }

  /** Returns the events that `block` completes. Only the last block may be shorter than `block_size`. */
  async feed(block) {
    const { state } = await this.#captioner.listen(block, this.#state);
    this.#sampleCount += block.length;
    return this.#detectEvents(state);
  }

  /** Returns the end of each active event. */
  async close() {
    this.selectSources([]);
    return this.#activeTexts.size ? this.#detectEvents(this.#state) : [];
  }

  async #detectEvents(state) {
    const { block_size, sample_rate, sources } = this.#captioner.metadata;
    const outputs = await this.#captioner.detect(state, this.#detectorState, this.#thresholds);
    [this.#state, this.#detectorState] = [outputs.state, outputs.detector_state];
    const blockEnd = (++this.#blockCount * block_size) / sample_rate;
    const duration = this.#sampleCount / sample_rate;
    const startText = outputs.event.includes(START_EVENT) ? (await this.#captioner.describe(state)).text : "";
    return sources.flatMap((source, index) => {
      if (!outputs.event[index]) return [];
      const isStart = outputs.event[index] === START_EVENT;
      const text = isStart ? startText : this.#activeTexts.get(source);
      if (isStart) this.#activeTexts.set(source, text);
      else this.#activeTexts.delete(source);
      const time = this.#offsetSeconds + Math.min(Math.max(blockEnd - outputs.age[index], 0), duration);
      return { kind: isStart ? "start" : "end", source, score: outputs.score[index], time, text };
    });
  }
}
