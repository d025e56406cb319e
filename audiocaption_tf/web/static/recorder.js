// Runs on the audio thread, and posts each block of `blockSize` frames as an array of channels.
registerProcessor(
  "recorder",
  class extends AudioWorkletProcessor {
    channels = [];
    frameCount = 0;

    constructor({ processorOptions }) {
      super();
      this.blockSize = processorOptions.blockSize;
    }

    process([input]) {
      while (this.channels.length < input.length) this.channels.push(new Float32Array(this.blockSize));
      for (let i = 0; i < (input[0]?.length ?? 0); i++) {
        for (let channel = 0; channel < this.channels.length; channel++) {
          this.channels[channel][this.frameCount] = input[channel]?.[i] ?? 0;
        }
        if (++this.frameCount === this.blockSize) {
          this.port.postMessage(this.channels);
          this.frameCount = 0;
        }
      }
      return true;
    }
  },
);
