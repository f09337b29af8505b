"use strict";
// Which headers and cookies a render looks up in Node's own request.

const { noteCopy } = require("./fetch-api");
const { callingFunctions } = require("./hooks");
const { adapterOf } = require("./integration");
const { guarded } = require("./renders");
const {
  isBystander,
  isSite,
  outOfReach,
  reader,
  watchAssignments,
  watchProperty,
  watchedObject,
} = require("./watching");

/** @typedef {import("./log").RenderLog} RenderLog */

// The proxy deals with these itself, or always keeps them in the key. Every request has some of them
// read many times, and watching costs time.
const UNWATCHED =
  /^(?:host|x-forwarded-(?:host|proto)|accept-encoding|connection|transfer-encoding|content-length|if-none-match|if-modified-since|rsc|(?:x-)?(?:next|nextjs|middleware)-.*)$/;
// The proxy always sends this one, and no site has a use for it. Whoever reads it is copying them all.
const SENTINEL = "via";
// With this, a site can find that any header is absent, and we would not learn which.
const OWN_TEST = "hasOwnProperty";
const COOKIE_PARSER = /\/node_modules\/cookie-parser\//;

/**
 * @param {import("node:http").IncomingMessage} request
 * @param {RenderLog} log
 */
function watchHeaders(request, log) {
  const { headers } = request;
  const via = headers[SENTINEL];
  const present = Object.keys(headers).filter((name) => !UNWATCHED.test(name));
  /** @type {Set<string>} */
  const readSinceCopy = new Set();

  /** @type {(name: string, getter: Function, value?: unknown) => void} */
  const note = (name, getter, value) => {
    if (outOfReach.has(log)) return;
    const file = reader(getter);
    if (COOKIE_PARSER.test(file)) {
      for (const jar of ["cookies", "signedCookies"]) guarded(() => watchJar(request, jar, log));
      return;
    }
    if (!isSite(file)) return;
    if (name === SENTINEL) {
      // If the site has replaced Via, we would not know the copy.
      const isFollowed = Boolean(via) && value === via;
      noteCopy(log, isFollowed ? via : undefined, getter);
      if (isFollowed) guarded(() => excuseAdapter(log, getter));
    } else if (name === "rawHeaders") {
      log.lookups.addUnwatchedHeaders();
    } else if (name === OWN_TEST) {
      log.lookups.addAllHeaders();
    } else {
      log.lookups.addHeader(name);
    }
    if (present.includes(name)) readSinceCopy.add(name);
    // If Via and every other header have each been read, the site was copying them, and that is already
    // counted as a read of them all. Take back the single reads, or a request's id would count as used.
    const isRead = (/** @type {string} */ each) => readSinceCopy.has(each) || !Object.hasOwn(headers, each);
    if (readSinceCopy.has(SENTINEL) && present.every(isRead)) {
      for (const copied of readSinceCopy) log.lookups.takeBackHeader(copied);
      readSinceCopy.clear();
    }
  };

  // A Proxy of the headers could not be cloned or sent to a thread. So those that are present get
  // accessors, and a lookup of any other falls through to the prototype.
  for (const name of present) watchProperty(headers, name, note);
  watchProperty(request, "rawHeaders", note);
  /** @type {(name: string | symbol) => name is string} */
  const isWatched = (name) =>
    typeof name === "string" &&
    (name === OWN_TEST || (name === name.toLowerCase() && !(name in {}) && !UNWATCHED.test(name)));
  /** @type {ProxyHandler<object>} */
  const absent = {
    get: function get(target, name, receiver) {
      if (isWatched(name)) note(name, get);
      return Reflect.get(target, name, receiver);
    },
    has: function has(target, name) {
      if (isWatched(name)) note(name, has);
      return name in target;
    },
  };
  // The Proxy replaces the prototype and adds no link, since libraries judge a plain object by its chain.
  Object.setPrototypeOf(headers, new Proxy(Object.getPrototypeOf(headers) ?? Object.create(null), absent));
}

/**
 * Called while the headers are being copied. If a framework's adapter is doing that, the copy does not count:
 * it goes only into a Request, where we see each lookup.
 * @param {RenderLog} log
 * @param {Function} getter of a header
 */
function excuseAdapter(log, getter) {
  const adapter = adapterOf(callingFunctions(getter, 3));
  if (!adapter) return;
  adapter.onRequest?.(log);
  log.lookups.takeBackUnwatchedHeaders();
}

/**
 * Watches the object of parsed cookies that is, or will be, this property of the request.
 * @param {object} request
 * @param {string} property
 * @param {RenderLog} log
 */
function watchJar(request, property, log) {
  const isExcused = (/** @type {string} */ file) => COOKIE_PARSER.test(file) || isBystander(file);
  watchAssignments(request, property, (jar) => watchedObject(jar, log.lookups.cookies, isExcused));
}

module.exports = { watchHeaders, watchJar };
