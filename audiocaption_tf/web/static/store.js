// The displayed results. Each view subscribes to the events that it renders.

class Store extends EventTarget {
  /**
   * `file` is null for the microphone. A segment with `isClipSummary` comes first. A detection joins a start and an end
   * event as `{captioner, source, score, text, start, end}`, in seconds; `end` is `Infinity` while it is active.
   */
  recording = { name: "", file: null, segments: [], detections: [] };
  /** The names of the sources to detect, or null for all. */
  sources = null;
  /** False while a file is being captioned. */
  isComplete = true;
  /** The segment in the caption card, which may be one that is still open. */
  selectedSegment = null;

  /** Calls `listener(detail)` on each event of the given `types`. */
  subscribe(types, listener) {
    for (const type of types) this.addEventListener(type, (event) => listener(event.detail));
  }

  #emitEvent(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  setRecording(recording) {
    this.recording = recording;
    this.#emitEvent("recordingChange", recording);
    this.selectSegment(null);
  }

  setComplete(isComplete) {
    this.isComplete = isComplete;
    this.#emitEvent("completionChange", isComplete);
  }

  addSegment(segment) {
    this.recording.segments.push(segment);
    this.#emitEvent("segmentAdd", segment);
  }

  removeSegment(segment) {
    this.recording.segments = this.recording.segments.filter((other) => other !== segment);
    this.#emitEvent("segmentRemove", segment);
  }

  async describeSegment(segment, specificity) {
    this.#emitEvent("segmentDescribe", await segment.describe(specificity));
  }

  selectSegment(segment) {
    this.selectedSegment = segment;
    this.#emitEvent("segmentSelect", segment);
  }

  /** Selects `segment` on the user's request, which also plays it. */
  activateSegment(segment) {
    this.selectSegment(segment);
    this.playSpan(segment);
  }

  /** `span` has `start` and `end`, in seconds. */
  playSpan(span) {
    this.#emitEvent("playRequest", span);
  }

  setSources(sources) {
    this.sources = sources;
    this.#emitEvent("sourcesChange", sources);
  }

  /** Starts or ends a detection with an event of a `Detector`. */
  addEvent(captioner, { kind, source, score, time, text }) {
    const { detections } = this.recording;
    if (kind === "start") detections.push({ captioner, source, text, start: time, end: Infinity });
    const detection = detections.findLast((other) => other.source === source);
    Object.assign(detection, { score }, kind === "end" && { end: time });
    this.#emitEvent("detectionChange", detection);
  }

  removeDetection(detection) {
    this.recording.detections = this.recording.detections.filter((other) => other !== detection);
    this.#emitEvent("detectionRemove", detection);
  }

  clearDetections() {
    this.recording.detections = [];
    this.#emitEvent("detectionsClear");
  }

  getTimedSegments() {
    return this.recording.segments.filter((segment) => !segment.isClipSummary);
  }
}

export const store = new Store();
