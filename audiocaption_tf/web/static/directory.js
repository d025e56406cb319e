// Lists the files of a selected or dropped directory. A directory is `{name, listFiles}`, and `listFiles()` yields
// `{path, getFile}` for each file that is not hidden, with `path` relative to the directory.
import { PageError } from "./notices.js";

const MAX_FILES = 10_000;

/** Returns the directory of the `File`s of an `<input webkitdirectory>`. */
export function wrapSelectedFiles(files) {
  const listFiles = () =>
    files
      .map((file) => ({ path: file.webkitRelativePath.replace(/^[^/]*\//, ""), getFile: async () => file }))
      .filter(({ path }) => !/(^|\/)\./.test(path));
  return { name: files[0].webkitRelativePath.split("/")[0], listFiles };
}

async function* walkEntries(directoryEntry, prefix) {
  const reader = directoryEntry.createReader();
  const readBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch; (batch = await readBatch()).length; ) {
    for (const entry of batch.filter(({ name }) => !name.startsWith("."))) {
      const path = prefix + entry.name;
      if (entry.isDirectory) yield* walkEntries(entry, `${path}/`);
      else yield { path, getFile: () => new Promise((resolve, reject) => entry.file(resolve, reject)) };
    }
  }
}

/** Returns the directory of a `FileSystemDirectoryEntry`. */
export const wrapDroppedEntry = (entry) => ({ name: entry.name, listFiles: () => walkEntries(entry, "") });

/** Returns the files of `directory` that end in one of `suffixes`, sorted by path. Throws a `PageError`. */
export async function listAudioFiles(directory, suffixes) {
  const files = [];
  try {
    for await (const file of directory.listFiles()) {
      if (suffixes.includes(file.path.match(/\.[^./]*$/)?.[0].toLowerCase())) files.push(file);
      if (files.length > MAX_FILES) break;
    }
  } catch {
    throw new PageError("directoryUnreadable", directory.name);
  }
  if (files.length > MAX_FILES) throw new PageError("tooManyFiles", directory.name, MAX_FILES);
  if (!files.length) throw new PageError("noAudioFiles", directory.name);
  return files.sort((a, b) => (a.path < b.path ? -1 : 1));
}
