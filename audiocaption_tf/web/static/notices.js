// The status line and the error banner.
import { elements } from "./dom.js";
import { setMessage } from "./i18n.js";

/** An error for the user: a key of `MESSAGES`, and its parameters. */
export class PageError extends Error {
  constructor(key, ...parameters) {
    super(key);
    this.parameters = parameters;
  }
}

export const showStatus = (key, ...parameters) => setMessage(elements.status, key, ...parameters);

export function showError(error) {
  if (error instanceof PageError) return setMessage(elements.error, error.message, ...error.parameters);
  console.error(error);
  setMessage(elements.error, "unexpected", error.message);
}

export const clearError = () => setMessage(elements.error, "");

elements.dismiss.onclick = clearError;
