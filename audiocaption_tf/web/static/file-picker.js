// The file and directory buttons, and drag and drop.
import { wrapSelectedFiles, wrapDroppedEntry } from "./directory.js";
import { elements } from "./dom.js";
import { PageError, showError } from "./notices.js";

function connectInput(button, input, acceptFiles) {
  button.onclick = () => input.click();
  input.onchange = () => {
    acceptFiles([...input.files]);
    input.value = ""; // so that choosing the same file again fires `change`
  };
}

/** Calls `openFile(file)` or `openDirectory(directory)` for each one that the user selects or drops. */
export function bindInputHandlers(openFile, openDirectory) {
  connectInput(elements.choose, elements.file, ([file]) => file && openFile(file));
  connectInput(elements.chooseDirectory, elements.directory, (files) => {
    if (files.length) openDirectory(wrapSelectedFiles(files));
    else showError(new PageError("emptyDirectory"));
  });
  const acceptDrop = ({ files, items }) => {
    const entry = [...items].find(({ kind }) => kind === "file")?.webkitGetAsEntry();
    if (files.length > 1) showError(new PageError("multipleFiles"));
    else if (entry?.isDirectory) openDirectory(wrapDroppedEntry(entry));
    else if (files.length) openFile(files[0]);
  };
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") acceptDrop(event.dataTransfer);
    });
  }
}
