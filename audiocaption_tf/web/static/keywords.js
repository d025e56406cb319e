// Words in paths and queries, equivalent to search/keywords.py with SQLite's tokenizer. The page tests compare them.
import { stemWord } from "./stemmer.js";

const JAPANESE_CHARACTER = /[ぁ-ゖァ-ヺー々一-龥]/g;
const WORD_BOUNDARY = /(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)/;
const TERM = /[ぁ-ゖ][ぁ-ゖー]*|[ァ-ヺー]+|[々一-龥]+|[[\p{L}\p{N}]--[ぁ-ゖァ-ヺー々一-龥]]+/gv;
const LATIN_DIACRITICS = /(?<=[a-z])\p{M}+/gu;

const splitWords = (text) => text.normalize("NFKC").split(WORD_BOUNDARY).join(" ").toLowerCase();

/** Returns the stemmed tokens of `text` between spaces, so that a phrase matches a document as a substring. */
function joinTokens(text) {
  const folded = text.toLowerCase().normalize("NFD").replace(LATIN_DIACRITICS, "").normalize("NFC");
  const tokens = folded.replace(JAPANESE_CHARACTER, " $& ").match(/[\p{L}\p{N}]+/gu) ?? [];
  return ` ${tokens.map(stemWord).join(" ")} `;
}

/** Returns the text to search for phrases. `DoorBell` is in it both as two words and as one. */
export function buildDocument(text) {
  const joinedWords = (text.match(/[A-Za-z]+/g) ?? []).filter((word) => WORD_BOUNDARY.test(word));
  return joinTokens([splitWords(text), ...joinedWords].join(" "));
}

/** Returns a phrase for each distinct keyword. Hiragana counts only in a query with nothing else. */
export function listQueryPhrases(query, stopWords) {
  const terms = (splitWords(query).match(TERM) ?? []).filter((term) => !stopWords.includes(term));
  const keywords = terms.filter((term) => !/^[ぁ-ゖ]/.test(term));
  return [...new Set(keywords.length ? keywords : terms)].map(joinTokens);
}
