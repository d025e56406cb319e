// Plays the activated segment, and selects the segment at the playback position.
import { elements, setMediaFile } from "./dom.js";
import { showPlayhead } from "./spectrogram-view.js";
import { store } from "./store.js";

const TIME_TOLERANCE_SECONDS = 0.02; // browsers round `currentTime`, sometimes to just before a segment's start
const { player } = elements;
let activeSegment = null; // playback pauses at its end

function selectCurrentSegment() {
  const time = player.currentTime + TIME_TOLERANCE_SECONDS;
  const segment = store.getTimedSegments().findLast(({ start }) => start <= time);
  if (segment && segment !== store.selectedSegment) store.selectSegment(segment);
}

function updatePosition() {
  showPlayhead(player.currentTime);
  if (player.seeking) return;
  if (activeSegment && player.currentTime >= activeSegment.end) {
    player.pause();
    activeSegment = null;
  } else if (!activeSegment && !player.paused) {
    selectCurrentSegment();
  }
}

/** `timeupdate` fires only about every 250 ms, but unlike an animation frame it also fires in a background tab. */
function animatePosition() {
  updatePosition();
  if (!player.paused) requestAnimationFrame(animatePosition);
}

player.ontimeupdate = updatePosition;
player.onplay = animatePosition;
player.onended = () => (activeSegment = null);
player.onseeking = () => {
  if (activeSegment && Math.abs(player.currentTime - activeSegment.start) <= TIME_TOLERANCE_SECONDS) return;
  activeSegment = null;
  selectCurrentSegment();
};

store.subscribe(["playRequest"], (segment) => {
  if (!store.recording.file) return;
  activeSegment = segment;
  player.currentTime = segment.start;
  player.play().catch(() => {}); // rejects when a pause or another file interrupts it
});
store.subscribe(["recordingChange"], ({ file }) => {
  activeSegment = null;
  setMediaFile(player, file);
  showPlayhead(0);
});
