// Indexes a directory for the search box. It runs concurrently with the captioning of a file or the microphone.
import { decodeFile } from "./decoding.js";
import { listAudioFiles } from "./directory.js";
import { createElement, elements } from "./dom.js";
import { setMessage } from "./i18n.js";
import { JobRunner } from "./job.js";
import { getTextEncoder } from "./models.js";
import { PageError } from "./notices.js";
import { SearchIndex } from "./search-index.js";
import { setSearchIndex, updateResults } from "./search-view.js";

const REFRESH_MILLISECONDS = 1000;
const runner = new JobRunner();

function addSkippedPath(path) {
  elements.skippedPaths.append(createElement("li", { textContent: path }));
  setMessage(elements.skippedCount, "skippedCount", elements.skippedPaths.childElementCount);
  elements.skipped.hidden = false;
}

async function indexFiles(searchIndex, directoryName, files, signal) {
  setSearchIndex(searchIndex);
  elements.skipped.hidden = true;
  elements.skippedPaths.replaceChildren();
  let refreshTime = performance.now();
  for (const [fileIndex, { path, getFile }] of files.entries()) {
    setMessage(elements.indexStatus, "indexing", directoryName, fileIndex, files.length);
    const file = await getFile().catch(() => null);
    const audio = file && (await decodeFile(file, searchIndex.captioner.metadata.sample_rate).catch(() => null));
    if (audio) await searchIndex.addFile(path, file, audio.samples, signal);
    else addSkippedPath(path);
    if (signal.aborted) return;
    if (performance.now() - refreshTime < REFRESH_MILLISECONDS) continue;
    await updateResults();
    refreshTime = performance.now();
  }
  await updateResults();
  setMessage(elements.indexStatus, "indexed", directoryName, searchIndex.entries.length);
}

/** Starts indexing `directory`. It replaces the previous directory, unless this throws a `PageError`. */
export async function indexDirectory(captioner, directory) {
  if (!captioner.hasEmbedding) throw new PageError("noEmbedding");
  const textEncoder = await getTextEncoder();
  const files = await listAudioFiles(directory, textEncoder.metadata.suffixes);
  const searchIndex = new SearchIndex(captioner, textEncoder);
  await runner.replaceJob((signal) => indexFiles(searchIndex, directory.name, files, signal));
}
