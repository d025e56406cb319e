// An in-memory search index, equivalent to search/analysis.py and search/ranking.py. The page tests compare them.
import { yieldToBrowser } from "./dom.js";
import { buildDocument, listQueryPhrases } from "./keywords.js";
import { computeDotProduct } from "./math.js";
import { PageError } from "./notices.js";

function computeFramePowers(samples, frameSize) {
  return Array.from({ length: Math.ceil(samples.length / frameSize) }, (_, index) => {
    const frame = samples.subarray(index * frameSize, (index + 1) * frameSize);
    return computeDotProduct(frame, frame);
  });
}

export class SearchIndex {
  #textEncoder;
  /** `{path, file, document, segments}` for each indexed file. */
  entries = [];

  /** The metadata of `textEncoder` is search/settings.json, which has the constants of the Python modules. */
  constructor(captioner, textEncoder) {
    Object.assign(this, { captioner, settings: textEncoder.metadata });
    this.#textEncoder = textEncoder;
  }

  /** Indexes `file`, whose mono `samples` are at the model's sample rate. `path` is relative to the directory. */
  async addFile(path, file, samples, signal) {
    const segments = [];
    for (const [windowSamples, start, end] of this.#splitWindows(samples)) {
      const caption = await this.captioner.describe(await this.captioner.hear(windowSamples));
      const sampleRate = this.captioner.metadata.sample_rate;
      segments.push({ start: start / sampleRate, end: end / sampleRate, caption });
      await yieldToBrowser();
      if (signal.aborted) return;
    }
    const document = buildDocument(path.replace(/\.[^.]*$/, ""));
    if (segments.length) this.entries.push({ path, file, document, segments });
  }

  /** Yields each window with its span, as indices of `samples`. A long recording's digital silence is omitted. */
  *#splitWindows(samples) {
    const sampleRate = this.captioner.metadata.sample_rate;
    const { max_clip_seconds, min_window_seconds, max_window_seconds, frame_samples: frameSize } = this.settings;
    if (samples.length <= max_clip_seconds * sampleRate) return yield [samples, 0, samples.length];
    const minFrames = Math.floor((min_window_seconds * sampleRate) / frameSize);
    const maxFrames = Math.floor((max_window_seconds * sampleRate) / frameSize);
    for (let start = 0, end; start < samples.length; start = end) {
      const splitRegion = samples.subarray(start + minFrames * frameSize, start + maxFrames * frameSize);
      const powers = computeFramePowers(splitRegion, frameSize);
      const isLast = samples.length - start < (min_window_seconds + max_window_seconds) * sampleRate;
      end = isLast ? samples.length : start + (minFrames + powers.indexOf(Math.min(...powers))) * frameSize;
      const windowSamples = samples.subarray(start, end);
      if (!windowSamples.some(Boolean)) continue;
      yield [windowSamples, ...this.#findSpan(windowSamples).map((index) => start + index)];
    }
  }

  /** Returns the range of indices that remains after trimming quiet frames from both ends. */
  #findSpan(samples) {
    const { frame_samples: frameSize, span_power_ratio } = this.settings;
    const powers = computeFramePowers(samples, frameSize);
    const minPower = Math.max(...powers) * span_power_ratio;
    const isLoud = (power) => power >= minPower;
    const end = Math.min(samples.length, (powers.findLastIndex(isLoud) + 1) * frameSize);
    return [powers.findIndex(isLoud) * frameSize, end];
  }

  /** Returns a function from a caption to its score for `text`, or null if the text encoder knows no word. */
  async #buildAudioScorer(text) {
    const { max_text_bytes, min_known_probability, text_sources, source_weight } = this.settings;
    const textBytes = new TextEncoder().encode(text.normalize("NFKC").toLowerCase());
    if (textBytes.length > max_text_bytes) throw new PageError("queryTooLong", max_text_bytes);
    const paddedBytes = new Uint8Array(max_text_bytes);
    paddedBytes.set(textBytes);
    const { embedding, sources, known } = await this.#textEncoder.runSignature("embed_text", { text: paddedBytes });
    if (known[0] < min_known_probability) return null;
    const getProbability = (name) => sources[text_sources.indexOf(name)] ?? 0;
    const probabilities = Float32Array.from(this.captioner.metadata.sources, getProbability);
    const weight = source_weight / Math.max(1, probabilities.reduce((a, b) => a + b, 0));
    return (caption) =>
      computeDotProduct(embedding, caption.embedding) + weight * computeDotProduct(probabilities, caption.sources);
  }

  /** Returns `results`, each file's best segment, best first. Without `hasKnownWord`, only matching paths count. */
  async rankFiles(text) {
    const scoreAudio = await this.#buildAudioScorer(text);
    const phrases = listQueryPhrases(text, this.settings.stop_words);
    const results = this.entries.map(({ path, file, document, segments }) => {
      const matchCount = phrases.filter((phrase) => document.includes(phrase)).length;
      const keywordScore = (this.settings.keyword_weight * matchCount) / Math.max(phrases.length, 1);
      const scores = segments.map(({ caption }) => scoreAudio?.(caption) ?? 0);
      const maxScore = Math.max(...scores);
      return { path, file, segment: segments[scores.indexOf(maxScore)], score: maxScore + keywordScore };
    });
    results.sort((a, b) => b.score - a.score);
    return { results: results.filter(({ score }) => scoreAudio || score), hasKnownWord: Boolean(scoreAudio) };
  }
}
