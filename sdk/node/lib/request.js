"use strict";
// Which headers and cookies a render looks up.

const { types } = require("node:util");
const { callers, wrap } = require("./hooks");
const { guarded } = require("./renders");

/** @typedef {import("./log").RenderLog} RenderLog */

const ADDRESS = /^(?:forwarded|x-forwarded-for|.*(?:real|client|connecting)-ip)$/;
// Those that a page may depend on without the key holding them. The others need no watching.
const TRAIT = /^(?:accept|accept-language|user-agent|referer|dnt|sec-.*|.*country.*)$/;
// The proxy always sends this one, and no site has a use for it. Whoever reads it is copying them all.
const SENTINEL = "via";
// With these, a site can find that any header is absent, and we would not learn which.
const REVEALING = [SENTINEL, "rawHeaders", "hasOwnProperty"];

// These read on behalf of their caller.
const HELPER =
  /^$|^node:|\/get-cookie-parser\.js$|\/node_modules\/(?:express\/lib\/request\.js|(?:proxy-addr|forwarded|accepts|negotiator)\/)/;
// What these read has no bearing on the page.
const BYSTANDER =
  /\/node_modules\/(?:morgan|pino[\w-]*|[\w-]*winston|@sentry|@opentelemetry|dd-trace|newrelic)\//;
const COOKIE_PARSER = /\/node_modules\/cookie-parser\//;
// next.js watches what Next hands to the site. But these files apply the site's rules to the request.
const NEXT = /\/next\/dist\/(?!.*(?:prepare-destination|\/i18n\/))/;

/**
 * Renders whose request the site's code cannot reach for now. Finding out who reads it is slow.
 * @type {WeakSet<RenderLog>}
 */
const outOfReach = new WeakSet();
/** @type {WeakSet<object>} our proxies of parsed cookies */
const jars = new WeakSet();

/**
 * The file of whoever is reading.
 * @param {Function} getter
 */
function reader(getter) {
  const find = (/** @type {number} */ depth) =>
    callers(getter, depth)
      .map((file) => file.replaceAll("\\", "/"))
      .find((file) => !HELPER.test(file));
  return find(1) ?? find(10) ?? "";
}

/**
 * @param {RenderLog} log
 * @param {unknown} name
 */
function noteHeader(log, name) {
  const lower = String(name).toLowerCase();
  if (lower === "cookie") log.cookies.addAll();
  else if (ADDRESS.test(lower)) log.addressReads++;
  else if (TRAIT.test(lower)) log.headers.add(lower);
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @param {RenderLog} log
 */
function watchRequest(request, log) {
  const { headers } = request;
  const addresses = Object.keys(headers).filter((name) => ADDRESS.test(name)).length;
  const isWatched = (/** @type {string} */ name) =>
    name === "cookie" || REVEALING.includes(name) || ADDRESS.test(name) || TRAIT.test(name);

  /** @type {(name: string, getter: Function) => void} */
  const note = (name, getter) => {
    if (outOfReach.has(log) || log.headers.read?.has(name) || !isWatched(name)) return;
    const file = guarded(() => reader(getter)) ?? "";
    if (COOKIE_PARSER.test(file)) {
      for (const jar of ["cookies", "signedCookies"]) guarded(() => watchJar(request, jar, log));
    } else if (BYSTANDER.test(file) || NEXT.test(file)) {
      return;
    } else if (REVEALING.includes(name)) {
      log.readEverything();
      if (name === SENTINEL) log.addressReads -= addresses; // a copy makes no use of them
    } else {
      noteHeader(log, name);
    }
  };

  // A Proxy of the headers could not be cloned or sent to a thread. So those that are present get
  // accessors, and a lookup of any other falls through to the prototype.
  for (const name of Object.keys(headers)) if (isWatched(name)) watchProperty(headers, name, note);
  watchProperty(request, "rawHeaders", note);
  /** @type {ProxyHandler<object>} */
  const absent = {
    get: function get(target, name, receiver) {
      if (typeof name === "string") note(name, get);
      return Reflect.get(target, name, receiver);
    },
    has: function has(target, name) {
      if (typeof name === "string") note(name, has);
      return name in target;
    },
  };
  // It stands in for the prototype, since libraries take no object with a longer chain for a plain one.
  Object.setPrototypeOf(headers, new Proxy(Object.getPrototypeOf(headers) ?? Object.create(null), absent));
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {(name: string, getter: Function) => void} note
 */
function watchProperty(owner, name, note) {
  let value = owner[name];
  const get = () => {
    note(name, get);
    return value;
  };
  Object.defineProperty(owner, name, {
    get,
    set(given) {
      value = given;
    },
    enumerable: true,
    configurable: true,
  });
}

/**
 * Watches the object of parsed cookies that is, or will be, this property of the request.
 * @param {any} request
 * @param {string} property
 * @param {RenderLog} log
 */
function watchJar(request, property, log) {
  /** @type {ProxyHandler<object>} */
  const traps = {};
  for (const kind of /** @type {const} */ (["get", "has", "getOwnPropertyDescriptor", "ownKeys"])) {
    /** @type {(...args: any[]) => any} */
    const trap = (...args) => {
      if (typeof args[1] !== "symbol" && !COOKIE_PARSER.test(guarded(() => reader(trap)) ?? "")) {
        log.cookies.add(args[1]);
      }
      return Reflect.apply(Reflect[kind], undefined, args);
    };
    traps[kind] = trap;
  }
  const watched = (/** @type {unknown} */ jar) => {
    if (!jar || typeof jar !== "object") return jar;
    const proxy = new Proxy(jar, traps); // nothing else can see a loop over no cookies
    jars.add(proxy);
    return proxy;
  };
  let jar = watched(request[property]);
  Object.defineProperty(request, property, {
    get: () => jar,
    set(given) {
      if (given !== jar) jar = watched(given);
    },
    enumerable: true,
    configurable: true,
  });
}

/** structuredClone refuses a Proxy, so it gets a second try with copies of ours. */
function hookClone() {
  wrap(globalThis, "structuredClone", function (clone, args) {
    try {
      return clone.apply(this, args);
    } catch (error) {
      if (/** @type {Error} */ (error)?.name !== "DataCloneError") throw error;
      return clone.call(this, withoutJars(args[0], new Map()), args[1]);
    }
  });
}

/**
 * @param {any} value
 * @param {Map<object, object>} copies since it may hold itself
 */
function withoutJars(value, copies) {
  if (!value || typeof value !== "object" || (types.isProxy(value) && !jars.has(value))) return value;
  if (!Array.isArray(value) && ![null, Object.prototype].includes(Object.getPrototypeOf(value))) return value;
  if (!copies.has(value)) {
    const copy = Array.isArray(value) ? new Array(value.length) : Object.create(null);
    copies.set(value, copy);
    for (const [name, part] of Object.entries(value)) copy[name] = withoutJars(part, copies);
  }
  return copies.get(value);
}

module.exports = { hookClone, noteHeader, outOfReach, watchJar, watchRequest };
