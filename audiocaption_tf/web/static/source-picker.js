// The selection of sources to detect. With none checked, all are detected.
import { createElement, elements } from "./dom.js";
import { setMessage } from "./i18n.js";
import { JAPANESE_SPEECH_SOURCES } from "./messages.js";
import { store } from "./store.js";

const { sourceFilter, sourceList } = elements;
const listCheckedNames = () => [...sourceList.querySelectorAll(":checked")].map(({ value }) => value);

/** Returns an element with the name of `source` in the model's language. Japanese uses the subtitle label. */
export function createSourceLabel({ language, sources, cues }, source) {
  const translation = language === "ja" && (cues[sources.indexOf(source)] || JAPANESE_SPEECH_SOURCES[source]);
  return createElement("span", { lang: language, textContent: translation || source });
}

function filterRows() {
  const text = sourceFilter.value.normalize("NFKC").trim().toLowerCase();
  for (const row of sourceList.children) row.hidden = !`${row.textContent} ${row.control.value}`.includes(text);
}

function applySelection() {
  const names = listCheckedNames();
  setMessage(elements.sourceSummary, "sourceSummary", names.length);
  elements.clearSources.disabled = !names.length;
  if (String(names.toSorted()) !== String(store.sources ?? [])) store.setSources(names.length ? names.sort() : null);
}

/** Lists the sources of `captioner`, and keeps the selection. Without a detector, the event card is hidden. */
export function showSources({ hasDetector, metadata }) {
  elements.detection.hidden = !hasDetector;
  const rows = (hasDetector ? metadata.sources : []).map((value) => {
    const row = createElement("label");
    const checkbox = createElement("input", { type: "checkbox", value, checked: store.sources?.includes(value) });
    row.append(checkbox, createSourceLabel(metadata, value));
    return row;
  });
  const collator = new Intl.Collator(metadata.language);
  sourceList.replaceChildren(...rows.sort((a, b) => collator.compare(a.textContent, b.textContent)));
  filterRows();
  applySelection();
}

sourceFilter.oninput = filterRows;
sourceList.onchange = applySelection;
elements.clearSources.onclick = () => {
  for (const row of sourceList.children) row.control.checked = false;
  applySelection();
};
