"use strict";
// What one render read. Its JSON is described in docs/agents.md.

const { Lookups } = require("./lookups");

/** @typedef {{sql: string, at: number, arguments?: unknown[], uncommitted?: boolean}} Query */
/** @typedef {{origin: string, status?: number, release?: string, log?: object}} CallEntry */

const MAX_BYTES = 1_000_000;
const ENTRY_BYTES = 60; // that a query or a call takes beside its text and its values

// Next.js replaces Date.now, and gives up a prerender in which anything calls that.
const milliseconds = Date.now;
const now = () => milliseconds() / 1000;

class RenderLog {
  began = now();
  /** @type {Query[]} */
  queries = [];
  /** @type {CallEntry[]} */
  calls = [];
  /** @type {Set<import("./probe").Probe>} */
  probes = new Set();
  /** @type {Record<string, string>} */
  refusals = {};
  /** @type {Record<string, string>} */
  doubts = {};
  expires = Infinity;
  lookups = new Lookups();
  prefetch = false;
  prerendered = false;
  framework = ""; // the one whose default Cache-Control the response has
  /** @type {string[]} the random bytes that it drew, in base64 */
  random = [];
  unfit = ""; // why the framework that serves it is not watched
  /** @type {import("./clues").Clues | undefined} kept only for `unstale doctor` */
  clues;
  /** @type {import("./integrations/next/trials").Trial | undefined} while Next.js prerenders again for it */
  trial;
  #bytes = 0;

  /** @param {string} reason */
  refuse(reason, detail = "") {
    this.refusals[reason] ??= detail.slice(0, 200);
  }

  /**
   * Refuses a render whose framework is not watched. It may have looked up anything, so not even a route with
   * `reads` can store its page.
   * @param {string} why
   */
  refuseFramework(why) {
    this.unfit = why;
    this.refuse("unfit-library", why);
    this.lookups.addUnwatched();
  }

  /** @param {string} reason */
  doubt(reason, detail = "") {
    this.doubts[reason] ??= detail.slice(0, 200);
    if (this.trial && reason === "service") this.trial.askedService = true;
  }

  /**
   * @param {Query} query
   * @param {number} bytes
   */
  add(query, bytes) {
    if (this.makeRoom(bytes + ENTRY_BYTES)) this.queries.push(query);
  }

  /** @param {CallEntry} call */
  addCall(call) {
    if (this.makeRoom(ENTRY_BYTES)) this.calls.push(call);
  }

  /**
   * @param {number} bytes
   * @returns {boolean} false if the log is full, and then it holds only a refusal
   */
  makeRoom(bytes) {
    this.#bytes += bytes;
    if (this.#bytes > MAX_BYTES) this.#overflow();
    return this.#bytes <= MAX_BYTES;
  }

  /**
   * Removes a statement that has turned out to be another render's.
   * @param {Query} query
   * @param {number} bytes as they were given to `add`
   */
  takeBack(query, bytes) {
    const position = this.queries.lastIndexOf(query);
    if (position < 0) return;
    this.queries.splice(position, 1);
    this.#bytes -= bytes + ENTRY_BYTES;
  }

  /**
   * @param {boolean} takesReports whether the proxy does
   * @returns {Buffer}
   */
  encode(takesReports) {
    const { began, queries, calls, refusals, doubts, expires, lookups, prefetch, prerendered, random } = this;
    if ([...this.probes].some((probe) => probe.failed))
      this.refuse("error", "a connection could not be checked");
    const connections = [...this.probes].flatMap((probe) => probe.viewFor(this) ?? []);
    const request = { ...(takesReports ? lookups.toJSON() : lookups.withNulls()), prefetch, prerendered };
    const read = { queries, calls, connections, refusals, doubts, expires, clues: this.clues, random };
    const encoded = Buffer.from(JSON.stringify({ began, ended: now(), ...read, ...request }));
    if (encoded.length <= MAX_BYTES) return encoded;
    this.#overflow();
    this.probes.clear();
    return this.encode(takesReports);
  }

  #overflow() {
    this.queries = [];
    this.calls = [];
    this.clues = undefined;
    this.#bytes = Infinity;
    this.refuse("untracked-sql", "more than 1 MB of statements");
  }
}

module.exports = { MAX_BYTES, RenderLog, now };
