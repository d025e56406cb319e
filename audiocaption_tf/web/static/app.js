// The entry point: connects the inputs to the jobs. An input is validated before it replaces a running job.
import "./caption-card.js";
import "./caption-list.js";
import "./downloads.js";
import "./event-list.js";
import "./player.js";
import { decodeFile } from "./decoding.js";
import { createElement, elements } from "./dom.js";
import { captionFile } from "./file-job.js";
import { bindInputHandlers } from "./file-picker.js";
import { getLanguage, setLanguage, setMessage } from "./i18n.js";
import { indexDirectory } from "./index-job.js";
import { JobRunner } from "./job.js";
import { captionMicrophone } from "./microphone-job.js";
import { closeMicrophone, openMicrophone } from "./microphone.js";
import { getCaptioner } from "./models.js";
import { clearError, showError, showStatus } from "./notices.js";
import { showSources } from "./source-picker.js";
import { setLevels } from "./specificity.js";
import { store } from "./store.js";

const runner = new JobRunner();
let captioner = null;
let indexedDirectory = null;
let microphone = null; // the `MediaStream`, while it is being captioned
let requestQueue = Promise.resolve();

/** Runs the user's requests one at a time, so that those made while the model loads take effect after it. */
function enqueueRequest(handleRequest) {
  clearError();
  requestQueue = requestQueue.then(handleRequest).catch(showError);
}

/** Stops the current captioning job, then starts `runJob(signal)`. */
function replaceJob(runJob) {
  return runner.replaceJob(runJob, (error) => {
    showError(error);
    if (!store.isComplete) showStatus("incomplete");
  });
}

/** Loads the model for the page's language, and returns whether it differs from the previous one. */
async function loadModel() {
  const previous = captioner;
  if (!previous) showStatus("loadingModel");
  try {
    captioner = await getCaptioner(getLanguage());
  } finally {
    if (!previous) showStatus(captioner ? "ready" : "unavailable");
  }
  setLevels(captioner.metadata.levels);
  showSources(captioner);
  elements.search.hidden = !captioner.hasEmbedding;
  const credits = captioner.metadata.data.map((textContent) => createElement("li", { textContent }));
  elements.credits.replaceChildren(...credits);
  return captioner !== previous;
}

/** Loads the model if necessary, and runs `readInput()` while the status line shows `name`. */
async function runWithActivity(name, readInput) {
  if (!captioner) await loadModel();
  setMessage(elements.activity, "decoding", name);
  try {
    await readInput();
  } finally {
    setMessage(elements.activity, "");
  }
}

function openFile(file) {
  return runWithActivity(file.name, async () => {
    const { samples, warning } = await decodeFile(file, captioner.metadata.sample_rate);
    await replaceJob((signal) => captionFile(captioner, file, samples, signal));
    if (warning) showError(warning);
  });
}

async function openDirectory(directory) {
  await runWithActivity(directory.name, () => indexDirectory(captioner, directory));
  indexedDirectory = directory;
  elements.search.scrollIntoView();
  elements.query.focus();
}

function setMicrophone(mediaStream) {
  if (microphone) closeMicrophone(microphone);
  microphone = mediaStream;
  elements.microphone.classList.toggle("live", Boolean(mediaStream));
  setMessage(elements.microphone, mediaStream ? "stopMicrophone" : "startMicrophone");
}

async function startMicrophone(mediaStream) {
  try {
    if (!captioner) await loadModel();
  } catch (error) {
    closeMicrophone(mediaStream);
    throw error;
  }
  await replaceJob((signal) => {
    setMicrophone(mediaStream);
    return captionMicrophone(captioner, mediaStream, signal).finally(() => setMicrophone(null));
  });
}

/** A model state is specific to its model, so a file or directory is processed again. Microphone rows remain. */
async function switchModel() {
  if (!(await loadModel())) return;
  if (microphone) await startMicrophone(microphone.clone());
  else if (store.recording.file) await openFile(store.recording.file);
  if (indexedDirectory) await indexDirectory(captioner, indexedDirectory);
}

bindInputHandlers(
  (file) => enqueueRequest(() => openFile(file)),
  (directory) => enqueueRequest(() => openDirectory(directory)),
);
elements.microphone.onclick = async () => {
  if (microphone) return runner.abortJob();
  try {
    const mediaStream = await openMicrophone(); // outside the queue, since the permission prompt may never be answered
    enqueueRequest(() => startMicrophone(mediaStream));
  } catch (error) {
    showError(error);
  }
};
elements.language.onchange = () => {
  setLanguage(elements.language.value);
  enqueueRequest(switchModel);
};

elements.language.value = getLanguage();
setLanguage(getLanguage());
enqueueRequest(loadModel);
