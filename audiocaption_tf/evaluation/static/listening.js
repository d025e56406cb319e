// The listening test's page: one trial at a time, with the order and the A/B sides randomized for each listener.
const getElement = (id) => document.getElementById(id);
const test = JSON.parse(getElement("test").textContent);
const player = getElement("player");
const choiceButtons = [...getElement("choices").children];
const captionElements = [...document.querySelectorAll(".caption")];
const MIN_PLAYED_SECONDS = 0.5;

let state = readStoredState() ?? createState();
let isStored = false;
let loadedVisit; // identifies the listener and position whose sound is in the player

// State

/** Create a listener's state. Trials that have `answers` come first, and the position is just after them. */
function createState(listener = crypto.getRandomValues(new Uint32Array(2)).join("-"), answers = {}) {
  const sortKeys = test.trials.map((_, index) => Math.random() - (index in answers));
  return {
    listener,
    answers, // points by trial index, as if the captions were not swapped
    order: [...sortKeys.keys()].sort((a, b) => sortKeys[a] - sortKeys[b]),
    swapped: test.trials.map(({ captions }) => captions.length === 2 && Math.random() < 0.5),
    position: Object.keys(answers).length,
    isSaved: true,
    answeredAt: 0,
    revision: 0,
  };
}

function readStoredState() {
  try {
    return JSON.parse(localStorage.getItem(test.id));
  } catch {
    return null; // the browser denies storage
  }
}

/** Adopt the stored state if another tab has changed it, and return whether it had. */
function syncState() {
  const stored = readStoredState();
  if (!stored || stored.revision <= state.revision) return false;
  state = stored;
  showStatus("synced");
  render();
  return true;
}

function updateState(changes) {
  state = { ...state, ...changes, revision: Math.max(Date.now(), state.revision + 1) };
  try {
    localStorage.setItem(test.id, JSON.stringify(state));
    isStored = true;
  } catch {
    isStored = false;
  }
  render();
}

const getTrialIndex = () => state.order[state.position];
const countAnswers = () => Object.keys(state.answers).length;
const getPoints = (choice) => (state.swapped[getTrialIndex()] ? -1 : 1) * test.points[choice];

// Rendering

function formatMessage(name, file) {
  const values = { count: countAnswers(), total: test.trials.length, file };
  return test.messages[name].replace(/\{(\w+)\}/g, (_, key) => values[key]);
}

function showStatus(name, file) {
  getElement("status").textContent = name ? formatMessage(name, file) : "";
}

// Unlike `disabled`, this keeps the keyboard focus on the button.
const setEnabled = (button, isEnabled) => button.setAttribute("aria-disabled", !isEnabled);
const setVisible = (id, isVisible) => getElement(id).classList.toggle("invisible", !isVisible);

function render() {
  const trial = test.trials[getTrialIndex()];
  setVisible("trial", !!trial);
  setVisible("done", !trial);
  getElement("progress").value = countAnswers() / test.trials.length;
  getElement("position").textContent = `${Math.min(state.position + 1, test.trials.length)} / ${test.trials.length}`;
  setEnabled(getElement("back"), state.position > 0);
  setEnabled(getElement("forward"), getTrialIndex() in state.answers);
  for (const id of ["save", "restart"]) setEnabled(getElement(id), countAnswers() > 0);
  getElement("save").classList.toggle("primary", !trial && !state.isSaved);

  const visit = `${state.listener} ${state.position} ${getTrialIndex()}`;
  if (visit !== loadedVisit) {
    loadedVisit = visit;
    if (trial) player.src = getElement("sounds").children[trial.sound].value; // this empties `player.played`
    else player.pause();
  }
  if (trial) {
    const captions = state.swapped[getTrialIndex()] ? trial.captions.toReversed() : trial.captions;
    captionElements.forEach((element, side) => (element.textContent = captions[side]));
    choiceButtons.forEach((button, choice) => {
      button.setAttribute("aria-pressed", state.answers[getTrialIndex()] === getPoints(choice));
    });
  }
  renderPlayback();
}

/** Every visit to a trial needs playback before an answer, so neither seeking nor a double click can give one. */
function renderPlayback() {
  const { played, duration, currentTime, paused } = player;
  let playedSeconds = 0;
  for (let index = 0; index < played.length; index++) playedSeconds += played.end(index) - played.start(index);
  const canAnswer = state.position < test.trials.length && playedSeconds >= Math.min(MIN_PLAYED_SECONDS, duration / 2);
  for (const button of choiceButtons) setEnabled(button, canAnswer);
  setVisible("hint", !canAnswer);
  getElement("play").textContent = test.messages[paused ? "play" : "pause"];
  getElement("seek").value = currentTime / duration || 0;
}

/** Make each caption box as tall as the test's longest caption. */
function reserveCaptionSpace() {
  for (const text of new Set(test.trials.flatMap(({ captions }) => captions))) {
    for (const element of captionElements) {
      element.after(Object.assign(document.createElement("span"), { className: "invisible", textContent: text }));
    }
  }
}

// Actions

function startPlayback() {
  player.play().catch(() => {}); // if autoplay is denied, the listener presses Play
}

function movePosition(step, changes = {}) {
  showStatus();
  updateState({ ...changes, position: state.position + step });
  if (state.position < test.trials.length) startPlayback();
  else getElement("save").focus(); // this also scrolls it into view on a phone
}

function recordAnswer(choice) {
  const answers = { ...state.answers, [getTrialIndex()]: getPoints(choice) };
  movePosition(1, { answers, isSaved: false, answeredAt: Date.now() });
}

function saveAnswers() {
  const { listener, answers } = state;
  const content = JSON.stringify({ ...test.answers_format, test: test.id, listener, saved: new Date(), answers });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/json" }));
  link.download = `answers-${listener}.json`;
  link.click();
  updateState({ isSaved: true });
  showStatus(countAnswers() < test.trials.length ? "saved_unfinished" : "saved", link.download);
}

/** A page cannot detect a failed download, so this asks even after a save. */
function confirmDiscard() {
  if (!countAnswers()) return true;
  return confirm(formatMessage(state.isSaved ? "discard_saved" : "discard_unsaved")) && !syncState();
}

function startNewListener() {
  if (!confirmDiscard()) return;
  showStatus();
  updateState(createState());
}

/** Return the content of an answers file of this test, or null for any other file. */
async function parseAnswersFile(file) {
  try {
    const content = JSON.parse(await file.text());
    const isValidAnswer = ([index, points]) =>
      /^\d+$/.test(index) && index in test.trials && test.points.includes(points);
    const isValid =
      content.test === test.id &&
      typeof content.listener === "string" &&
      Object.entries(content.answers).every(isValidAnswer);
    return isValid ? content : null;
  } catch {
    return null;
  }
}

async function loadAnswers(file) {
  const content = await parseAnswersFile(file);
  if (!content) return showStatus("invalid_file", file.name);
  syncState();
  if (content.listener === state.listener) {
    // The same listener: keep the answers of both, and the newer where they differ.
    const isFileNewer = Date.parse(content.saved) > state.answeredAt;
    const [older, newer] = isFileNewer ? [state, content] : [content, state];
    const merged = createState(state.listener, { ...older.answers, ...newer.answers });
    updateState({ ...merged, isSaved: state.isSaved, answeredAt: state.answeredAt });
  } else if (confirmDiscard()) {
    updateState({ ...createState(content.listener, content.answers), answeredAt: Date.parse(content.saved) });
  } else {
    return;
  }
  showStatus("loaded", file.name);
}

// Events

/** If another tab has changed the state, the click only refreshes this one, unless `runsWhenStale` is set. */
function bindButton(button, action, { runsWhenStale = false } = {}) {
  button.addEventListener("click", (event) => {
    const wasStale = syncState();
    if ((runsWhenStale || !wasStale) && button.getAttribute("aria-disabled") !== "true") action(event);
  });
}

choiceButtons.forEach((button, choice) => bindButton(button, ({ detail }) => detail < 2 && recordAnswer(choice)));
bindButton(getElement("back"), () => movePosition(-1));
bindButton(getElement("forward"), () => movePosition(1));
bindButton(getElement("restart"), startNewListener);
bindButton(getElement("save"), saveAnswers, { runsWhenStale: true });
bindButton(getElement("load"), () => getElement("file").click(), { runsWhenStale: true });
bindButton(getElement("play"), () => (player.paused ? startPlayback() : player.pause()));
getElement("file").addEventListener("change", async ({ target }) => {
  if (target.files.length) await loadAnswers(target.files[0]);
  target.value = "";
});
getElement("seek").addEventListener("input", ({ target }) => {
  player.currentTime = target.value * player.duration || 0;
});
for (const type of ["timeupdate", "play", "pause", "emptied"]) player.addEventListener(type, renderPlayback);
player.addEventListener("error", () => showStatus("playback_error"));

addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault(); // key repeat would answer every trial
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // `code` covers layouts such as AZERTY, whose digits need Shift.
  const digit = Number(event.key) || Number(event.code.replace("Digit", ""));
  choiceButtons[digit - 1]?.click();
});
for (const type of ["storage", "focus"]) addEventListener(type, syncState);
addEventListener("beforeunload", (event) => {
  if (!state.isSaved && !isStored) event.preventDefault();
});

reserveCaptionSpace();
updateState({});
