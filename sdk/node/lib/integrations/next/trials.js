"use strict";
// Whether a prerender that we asked for may replace the copy that Next.js has.
//
// That copy may be the build's, and the running site may lack the files and variables that the build had.
// Sites often turn such a lack into a 404 or an empty list. We ask for a prerender only to get newer rows, so
// one that read no rows, or that we saw lack something, is thrown away.

/** @typedef {import("../../log").RenderLog} RenderLog */

const MAX_REMEMBERED = 100_000;

/** @type {Set<string>} the keys of the pages whose copy this process has made, so it is not the build's */
const madeHere = new Set();

/** What one prerender did. While it is a log's `trial`, the hooks on sockets and files fill it in. */
class Trial {
  wroteToPostgres = false;
  askedService = false; // that we do not follow. It may answer with rows, as a driver over HTTP does
  missingFile = ""; // the code that looked for one
  #log;
  #earlier;

  /** @param {RenderLog} log */
  constructor(log) {
    this.#log = log;
    this.#earlier = new Set([...log.queries, ...log.calls]); // those of middleware
  }

  /**
   * Whether Next's copy stays. If the prerender may have read rows that the copy lacks, the log is refused.
   * @param {string} key
   */
  keepsCopy(key) {
    const log = this.#log;
    if (log.refusals.error) return true; // the site has caught it, so the page may be an apology
    if (madeHere.has(key)) return false;

    const calls = log.calls.filter((call) => !this.#earlier.has(call));
    const mayHideRows = this.askedService || "unhooked-driver" in log.refusals;
    const readRows = this.wroteToPostgres || calls.length > 0 || mayHideRows;
    // With some drivers, a log also gets the statements of other requests.
    const mayHaveReadRows = readRows || log.queries.some((query) => !this.#earlier.has(query));
    if (!mayHaveReadRows) return true;

    const failedCall = calls.find(({ status }) => !status || status === 401 || status >= 500);
    if (this.missingFile) log.refuse("prerendered", `a file is missing, for ${this.missingFile}`);
    else if (failedCall) log.refuse("prerendered", `a call to ${failedCall.origin} failed`);
    else if (!readRows) log.refuse("prerendered", "its statements may be another request's");
    else return false;
    return true;
  }
}

/** @param {string} key of a page whose copy is being replaced */
function noteMadeHere(key) {
  if (madeHere.size >= MAX_REMEMBERED) madeHere.clear();
  madeHere.add(key);
}

module.exports = { Trial, noteMadeHere };
