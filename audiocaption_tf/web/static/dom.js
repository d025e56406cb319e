// DOM utilities.

/** The page's elements, by id. */
export const elements = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));

export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** Skips identical text, which a screen reader would announce again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Sets the source of the audio or video element `media` to `file`, or releases and hides the element for null. */
export function setMediaFile(media, file, fragment = "") {
  URL.revokeObjectURL(media.src.split("#")[0]);
  if (file) media.src = URL.createObjectURL(file) + fragment;
  else media.removeAttribute("src");
  media.load();
  media.hidden = !file;
}

/** Lets the browser render and handle input. A timer would be throttled to 1 Hz in a background tab. */
export function yieldToBrowser() {
  const { port1, port2 } = new MessageChannel();
  port2.postMessage(null);
  return new Promise((resolve) => (port1.onmessage = resolve));
}
