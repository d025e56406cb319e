// The selected caption, with its time span and confidence.
import { createElement, elements, setText } from "./dom.js";
import { setMessage } from "./i18n.js";
import { createSpanLabel } from "./rows.js";
import { store } from "./store.js";

store.subscribe(["segmentSelect", "segmentDescribe"], (segment) => {
  if (segment !== store.selectedSegment) return;
  setText(elements.captionText, segment?.caption.text ?? "");
  if (!segment) return elements.details.replaceChildren();
  elements.captionText.lang = segment.captioner.metadata.language;
  // The confidence refers to the source, so it is 0 for a caption that names none.
  const percent = Math.round(100 * segment.caption.confidence);
  const confidence = createElement("span");
  setMessage(confidence, percent ? "confidence" : "noSource", percent);
  elements.details.replaceChildren(createSpanLabel(segment), " · ", confidence);
});
