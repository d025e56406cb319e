// The specificity controls. Segments keep their model state, so a change only runs `describe` again.
import { elements, yieldToBrowser } from "./dom.js";
import { setMessage } from "./i18n.js";
import { showError } from "./notices.js";
import { store } from "./store.js";

const { auto, specificity: slider, nats } = elements;
const levelButtons = [...elements.levels.children];
let levels = {};
let levelName = "normal"; // the level that the slider is set to, if any
let revision = 0;

/** Returns the requested nats, or 0 for auto. */
export const getSpecificity = () => (auto.checked ? 0 : (levels[levelName] ?? slider.valueAsNumber));

/** Shows one value: the requested specificity, or at auto that of the selected caption. */
function renderValue() {
  const value = auto.checked ? store.selectedSegment?.caption.specificity : getSpecificity();
  if (value !== undefined) slider.value = value;
  setMessage(nats, value === undefined ? "" : "nats", Math.round(value));
  for (const button of levelButtons) button.ariaPressed = !auto.checked && button.value === levelName;
}

/** Describes the selected segment first, then all in order, and stops if the controls change again. */
async function describeSegments() {
  const startRevision = ++revision;
  for (const segment of [store.selectedSegment, ...store.recording.segments].filter(Boolean)) {
    if (startRevision !== revision) return;
    await store.describeSegment(segment, getSpecificity());
    await yieldToBrowser();
  }
}

function applyChange(isAuto, name) {
  auto.checked = isAuto;
  levelName = name;
  renderValue();
  describeSegments().catch(showError);
}

/** Enables the controls for a model's `levels`, which map each level's name to nats. */
export function setLevels(modelLevels) {
  levels = modelLevels;
  Object.assign(slider, { min: Math.ceil(levels.brief / 2), max: Math.ceil(levels.detailed * 1.25) });
  if (levelName) slider.value = levels[levelName];
  elements.controls.disabled = false;
  renderValue();
}

slider.oninput = () => applyChange(false, null);
auto.onchange = () => applyChange(auto.checked, null);
for (const button of levelButtons) button.onclick = () => applyChange(false, button.value);
store.subscribe(["segmentSelect", "segmentDescribe"], (segment) => segment === store.selectedSegment && renderValue());
