// Converts blocks of audio to timed captions, as specified in docs/tflite.md. It has no dependency on the page.

const [QUIET, SOUNDING, ENDED] = [0, 1, 2];
const MIN_SEGMENT_SECONDS = 0.001;

/** The audio from `start` to `end`, in seconds. It keeps its model state, so it can be described again. */
export class Segment {
  /** The result of the last `describe`. */
  caption = null;
  /** The previous segment, if this one merges repeats of its text. */
  repeatOf = null;

  constructor(captioner, state, start, end) {
    Object.assign(this, { captioner, state, start, end });
  }

  /** Updates `caption`. At a `specificity` of 0, a repeat uses the first level whose text differs. */
  async describe(specificity) {
    const candidates = this.repeatOf && !specificity ? Object.values(this.captioner.metadata.levels) : [specificity];
    for (const candidate of candidates) {
      this.caption = await this.captioner.describe(this.state, candidate);
      if (this.caption.text !== this.repeatOf?.caption.text) break;
    }
    return this;
  }
}

export class Timeline {
  #captioner;
  #getSpecificity;
  #state;
  #offsetSeconds;
  #sampleCount = 0;
  #lastEnd = 0;
  #previous = null; // the last segment returned for the current sound
  #repeats = null; // the deferred segments, merged
  /** The segment that the model has not ended yet, if any. It has no caption. */
  openSegment = null;

  /** `getSpecificity()` returns nats, or 0 for auto. `offsetSeconds` is the time of the first sample. */
  constructor(captioner, getSpecificity = () => 0, offsetSeconds = 0) {
    this.#captioner = captioner;
    this.#getSpecificity = getSpecificity;
    this.#offsetSeconds = this.#lastEnd = offsetSeconds;
  }

  /** The time of the end of the audio so far. */
  get seconds() {
    return this.#offsetSeconds + this.#sampleCount / this.#captioner.metadata.sample_rate;
  }

  /** Returns the described segments that `block` completes. Only the last block may be shorter than `block_size`. */
  async feed(block) {
    const { block_size, sample_rate } = this.#captioner.metadata;
    const { state, stream_state, event: [event], span } = await this.#captioner.listen(block, this.#state);
    const blockEnd = this.seconds + block_size / sample_rate;
    this.#state = stream_state;
    this.#sampleCount += block.length;
    const start = Math.max(blockEnd - span[0], this.#lastEnd);
    const end = Math.min(blockEnd - span[1], this.seconds);
    const segment = end - start < MIN_SEGMENT_SECONDS ? null : new Segment(this.#captioner, state, start, end);
    this.openSegment = event === SOUNDING ? segment : null;
    const segments = event >= ENDED ? await this.#addSegment(segment) : [];
    if (event === QUIET || event === ENDED) {
      segments.push(...(await this.#flushRepeats()));
      this.#previous = null;
    }
    return segments;
  }

  /** Returns the remaining segments. */
  async close() {
    return [...(await this.#addSegment(this.openSegment)), ...(await this.#flushRepeats())];
  }

  async #addSegment(segment) {
    if (!segment) return [];
    this.#lastEnd = segment.end;
    await segment.describe(this.#getSpecificity());
    if (segment.caption.text === this.#previous?.caption.text) {
      this.#repeats = Object.assign(segment, { start: (this.#repeats ?? segment).start, repeatOf: this.#previous });
      return [];
    }
    const segments = [...(await this.#flushRepeats()), segment];
    this.#previous = segment;
    return segments;
  }

  async #flushRepeats() {
    const repeats = this.#repeats;
    this.#repeats = null;
    return repeats ? [await repeats.describe(this.#getSpecificity())] : [];
  }
}
