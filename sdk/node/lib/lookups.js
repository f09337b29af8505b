"use strict";
// What a render has looked up in its request.

const ALL = "*";
const MAX_CHARACTERS = 1500; // of each list, since all three must fit in one response header
const PLAIN_NAME = /^[ !#-[\]-~]{1,200}$/; // JSON spells these as they are
// The Python hooks have the same pattern.
const ADDRESS =
  /^(?:remote-addr|(.*-)?(forwarded(-for)?|(real|client|connecting|socket|user)-?ip|(viewer|external)-address))$/;

/**
 * Names that were looked up. Each has a count, so that a read which was only part of a copy can be taken
 * back.
 */
class Names {
  /** @type {Map<string, number>} */
  #counts = new Map();
  #characters = 0;

  /** @param {unknown} name anything but a plain name stands for them all */
  add(name) {
    if (typeof name !== "string" || !PLAIN_NAME.test(name)) return this.addAll();
    if (!this.#counts.has(name)) {
      this.#characters += name.length + 3;
      if (this.#characters > MAX_CHARACTERS) return this.addAll();
    }
    this.#change(name, 1);
  }

  addAll() {
    this.#change(ALL, 1);
  }

  /** @param {string} name */
  takeBack(name) {
    if (this.has(name)) this.#change(name, -1);
  }

  /** @param {string} name */
  has(name) {
    return Boolean(this.#counts.get(name));
  }

  toJSON() {
    return [...this.#counts.keys()].filter((name) => this.has(name));
  }

  /** @type {(name: string, by: number) => void} */
  #change(name, by) {
    this.#counts.set(name, (this.#counts.get(name) ?? 0) + by);
  }
}

class Lookups {
  headers = new Names();
  cookies = new Names();
  parameters = new Names();
  #addressReads = 0;

  /** @param {unknown} name */
  addHeader(name) {
    const lower = String(name).toLowerCase();
    if (lower === "") return; // a setting that names no header, as in `headers[HOST_HEADER]`
    if (lower === "cookie") this.cookies.addAll();
    else if (ADDRESS.test(lower)) this.#addressReads++;
    else this.headers.add(lower);
  }

  /** @param {string} name as it was given to `addHeader`, in lower case */
  takeBackHeader(name) {
    if (name === "cookie") this.cookies.takeBack(ALL);
    else if (ADDRESS.test(name)) this.#addressReads--;
    else this.headers.takeBack(name);
  }

  addAllHeaders() {
    this.headers.addAll();
    this.cookies.addAll();
  }

  /** The site has the headers in a form that we cannot watch, so it may use the client's address too. */
  addUnwatchedHeaders() {
    this.addAllHeaders();
    this.#addressReads++;
  }

  takeBackUnwatchedHeaders() {
    if (!this.headers.has(ALL)) return;
    this.headers.takeBack(ALL);
    this.cookies.takeBack(ALL);
    this.#addressReads--;
  }

  /** The request was used as a whole. */
  addEverything() {
    this.addAllHeaders();
    this.parameters.addAll();
  }

  /** The site's code used the request out of our sight, so everything counts, even the client's address. */
  addUnwatched() {
    this.addUnwatchedHeaders();
    this.parameters.addAll();
  }

  toJSON() {
    const { headers, cookies, parameters } = this;
    return { headers, cookies, parameters, address: this.#addressReads > 0 };
  }

  /**
   * The lookups with null in place of "*". It is for a proxy that takes no reports, which may not know "*".
   */
  withNulls() {
    const list = (/** @type {Names} */ names) => (names.has(ALL) ? null : names);
    const { headers, cookies, parameters, address } = this.toJSON();
    return { headers: list(headers), cookies: list(cookies), parameters: list(parameters), address };
  }
}

module.exports = { ALL, Lookups, Names };
