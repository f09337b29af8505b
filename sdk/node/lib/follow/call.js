"use strict";
// One call of a render's to a followed API. It asks for the API's log, and cuts that off the response.

const { MAX_BYTES } = require("../log");
const { HEADER, ask, readObject } = require("../protocol");

/** @typedef {Record<string, string | undefined>} Edits of headers. One with no value is taken out */

const NOTHING = Buffer.alloc(0);

class Call {
  /** @type {Edits} those that ask for the log */
  edits;
  #log;
  #nonce;
  /** @type {import("../log").CallEntry} */
  #entry;
  /** @type {{nonce: string, release: string} | undefined} if the API's agent has promised a log */
  #promise;
  #marker = NOTHING; // between the body and the log
  /** @type {Buffer} the end of what has come, if the marker may begin there */
  #undecided = NOTHING;
  /** @type {Buffer[] | undefined} what has come since the marker */
  #afterMarker;
  #logBytes = 0;
  /** @type {Array<() => unknown> | undefined} what the site is yet to be told, while we hold the response */
  #held;
  #heldBytes = 0;
  #hasEnded = false;

  /**
   * @param {import("../log").RenderLog} log of the render that calls
   * @param {string} origin
   * @param {string} method
   * @param {string} target
   */
  constructor(log, origin, method, target) {
    const { nonce, header } = ask("call", method, target);
    // A server on the way must not compress the log in with the body, nor a cache answer for the API.
    this.edits = { [HEADER]: header, "accept-encoding": "identity", "cache-control": "no-store" };
    this.#log = log;
    this.#nonce = nonce;
    this.#entry = { origin };
    log.addCall(this.#entry);
  }

  /**
   * Throws if the log cannot be cut off.
   * @param {number} status
   * @param {(name: string) => string | undefined} header of the response
   * @returns {Edits} those that give the API's own headers back
   */
  takeHead(status, header) {
    const said = readObject(header(HEADER));
    if (said && (said.encoding ?? "") !== (header("content-encoding") ?? "")) {
      throw new Error(`unstale: a server in front of ${this.#entry.origin} compressed a response unasked`);
    }
    this.#entry.status = status;
    if (!said) return {};
    // A cache inside the API may answer after it has run some SQL, such as the check of a token.
    if (header("age") || /\bhit\b/i.test(`${header("x-cache")} ${header("cache-status")}`)) {
      this.#log.doubt("framework-cache", `the API at ${this.#entry.origin} answered from a cache`);
    }
    this.#promise = said;
    this.#marker = Buffer.from(`\0${said.nonce}`);
    // A site seldom reads the body of a redirect or of a 404, and the log comes only after it.
    if (status >= 300) this.#held = [];
    return {
      [HEADER]: undefined,
      "content-length": said.length?.toString(),
      "transfer-encoding": Number.isInteger(said.length) ? undefined : header("transfer-encoding"),
      "cache-control": said.cache_control ?? undefined,
    };
  }

  /**
   * @param {Buffer} part of the response's body
   * @returns {Buffer} the API's own bytes
   */
  takeBody(part) {
    if (!this.#promise) return part;
    if (this.#afterMarker) {
      this.#logBytes += part.length;
      if (this.#logBytes <= MAX_BYTES) this.#afterMarker.push(Buffer.from(part));
      return NOTHING;
    }
    const data = Buffer.concat([this.#undecided, part]);
    const at = data.indexOf(this.#marker);
    if (at >= 0) {
      this.#afterMarker = [];
      this.takeBody(data.subarray(at + this.#marker.length));
      return data.subarray(0, at);
    }
    const end = data.subarray(Math.max(data.lastIndexOf(0), 0));
    this.#undecided = end.equals(this.#marker.subarray(0, end.length)) ? end : NOTHING;
    this.#heldBytes += part.length;
    if (this.#heldBytes > MAX_BYTES) this.release();
    return data.subarray(0, data.length - this.#undecided.length);
  }

  /**
   * Takes the log, at the end of the response. Throws if the response was cut short: with its length removed,
   * the site might not notice that otherwise.
   */
  takeEnd() {
    if (this.#promise && !this.#afterMarker) {
      throw new Error(`unstale: the response of ${this.#entry.origin} broke off`);
    }
    this.#hasEnded = true;
    // With another nonce, it is an old response that a cache has repeated.
    if (this.#promise?.nonce !== this.#nonce || !this.#log.makeRoom(this.#logBytes)) return;
    this.#entry.log = readObject(Buffer.concat(this.#afterMarker ?? []));
    this.#entry.release = this.#promise.release;
    if (!this.#entry.log) this.#entry.status = undefined;
  }

  /** The connection has failed, or the site has given up. */
  breakOff() {
    if (!this.#hasEnded) this.#entry.status = undefined;
  }

  /**
   * Passes a part of the response to the site: now, or when we stop holding the response back.
   * @param {() => unknown} tell
   * @returns {unknown} what that gave, which is false if the site wants no more for now
   */
  pass(tell) {
    if (!this.#held) return tell();
    this.#held.push(tell);
    return true;
  }

  release() {
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const tell of held) tell();
  }
}

/**
 * @param {Array<string | Buffer>} list names and values in turn
 * @param {Edits} edits
 */
function withEdits(list, edits) {
  const kept = list.filter((_, at) => !Object.hasOwn(edits, String(list[at - (at % 2)]).toLowerCase()));
  const added = Object.entries(edits).flatMap(([name, value]) => (value === undefined ? [] : [name, value]));
  return [...kept, ...added];
}

module.exports = { Call, withEdits };
