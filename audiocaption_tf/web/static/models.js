// Loads the site's models. models.json maps each language to the directory of its model; the first is the default.
import { PageError } from "./notices.js";

const captioners = new Map();
let modelDirectories;
let textEncoder;

async function fetchResource(url, format) {
  try {
    const response = await fetch(url, { cache: "no-cache" }); // a cached model might not match its metadata
    if (!response.ok) throw new Error(response.statusText);
    return await response[format]();
  } catch {
    throw new PageError("fetchFailed", url);
  }
}

async function importClient() {
  try {
    // A dynamic import, so that an unreachable LiteRT.js does not stop the page's other modules.
    const client = await import("./captioner.js");
    await client.loadRuntime();
    return client;
  } catch {
    throw new PageError("runtimeFailed");
  }
}

/** Returns an instance of the class `className` of captioner.js. */
async function loadModelFile(className, url, metadataUrl) {
  const [client, metadata, model] = await Promise.all([
    importClient(),
    fetchResource(metadataUrl, "json"),
    fetchResource(url, "arrayBuffer"),
  ]);
  return client[className].load(new Uint8Array(model), metadata).catch(() => {
    throw new PageError("modelInvalid", url);
  });
}

/** Returns the text encoder, whose `metadata` has the search settings. It loads on first use. */
export async function getTextEncoder() {
  return (textEncoder ??= await loadModelFile("Model", "search/text.tflite", "search/settings.json"));
}

/** Returns the `Captioner` for `language`, or the default one if the site has none for it. A failure is not cached. */
export async function getCaptioner(language) {
  modelDirectories ??= await fetchResource("models.json", "json");
  const directory = modelDirectories[language] ?? Object.values(modelDirectories)[0];
  if (!captioners.has(directory)) {
    captioners.set(directory, loadModelFile("Captioner", `${directory}model.tflite`, `${directory}metadata.json`));
    captioners.get(directory).catch(() => captioners.delete(directory));
  }
  return captioners.get(directory);
}
