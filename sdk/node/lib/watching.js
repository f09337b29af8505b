"use strict";
// Ways to see that something is read, and by whom.

const { types } = require("node:util");
const { callers, wrap } = require("./hooks");
const { guarded } = require("./renders");

// These read on behalf of their caller.
const HELPER =
  /^$|^node:|\/get-cookie-parser\.js$|\/node_modules\/(?:express\/lib\/request\.js|(?:proxy-addr|forwarded|accepts|negotiator|safe-stable-stringify)\/)/;
// What these read has no bearing on the page.
const BYSTANDER =
  /\/node_modules\/(?:fresh|morgan|pino[\w-]*|@pinojs|fast-redact|[\w-]*winston|@sentry|@opentelemetry|dd-trace|newrelic)\//;
// We watch what Next.js hands to the site instead. But it chooses a locale by itself.
const NEXT = /\/next\/dist\/(?!.*\/i18n\/)/;

/**
 * The renders whose request the site's code cannot reach for now. We skip the slow search for who reads it.
 * @type {WeakSet<import("./log").RenderLog>}
 */
const outOfReach = new WeakSet();
/** @type {WeakSet<object>} */
const proxies = new WeakSet();

/**
 * The files of the functions that led to `getter`, nearest first.
 * @param {Function} getter
 * @param {number} depth
 */
function filesAbove(getter, depth) {
  return guarded(() => callers(getter, depth).map((file) => file.replaceAll("\\", "/"))) ?? [];
}

/**
 * The file that has called `getter`.
 * @param {Function} getter
 */
const caller = (getter) => filesAbove(getter, 1)[0] ?? "";

/**
 * The file for which `getter` is called, past any helpers.
 * @param {Function} getter
 * @param {string} [nearest] its caller, if that is known
 */
function reader(getter, nearest = caller(getter)) {
  if (!HELPER.test(nearest)) return nearest;
  return filesAbove(getter, 10).find((file) => !HELPER.test(file)) ?? "";
}

/**
 * Whether what this file reads can show in the page.
 * @param {string} file
 */
const isSite = (file) => !BYSTANDER.test(file) && !NEXT.test(file);

/**
 * @param {object} owner
 * @param {string | symbol} name of its own property, or of one that it inherits
 * @returns {any}
 */
function findDescriptor(owner, name) {
  return Object.getOwnPropertyDescriptor(owner, name) ?? findDescriptor(Object.getPrototypeOf(owner), name);
}

/**
 * Turns a plain property into one that tells of each read.
 * @param {any} owner
 * @param {string} name
 * @param {(name: string, getter: Function, value: unknown) => void} note
 */
function watchProperty(owner, name, note) {
  let value = owner[name];
  const get = () => {
    note(name, get, value);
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
 * Passes whatever is or will be in this property through `watch`.
 * @param {any} owner
 * @param {string} name
 * @param {(value: any) => unknown} watch
 */
function watchAssignments(owner, name, watch) {
  const watched = (/** @type {unknown} */ given) =>
    given && typeof given === "object" ? watch(given) : given;
  let value = watched(owner[name]);
  Object.defineProperty(owner, name, {
    get: () => value,
    set(given) {
      if (given !== value) value = watched(given);
    },
    enumerable: true,
    configurable: true,
  });
}

/**
 * Stands in for a plain object of cookies or parameters. Only a Proxy can see a loop over an empty one.
 * @param {any} object
 * @param {import("./lookups").Names} names
 * @param {(file: string) => boolean} [isExcused] whose reads do not count
 */
function watchedObject(object, names, isExcused) {
  const prototype = Object.getPrototypeOf(object);
  if (prototype && Object.getPrototypeOf(prototype)) {
    names.addAll(); // a Proxy would break a class that has private fields
    return object;
  }
  /** @type {ProxyHandler<object>} */
  const traps = {};
  for (const kind of /** @type {const} */ (["get", "has", "getOwnPropertyDescriptor", "ownKeys"])) {
    /** @type {(...args: any[]) => any} */
    const trap = (...args) => {
      const name = args[1];
      const isLanguage = typeof name === "symbol" || name === "then"; // `await` asks for that
      if (!isLanguage && !names.has(name) && !isExcused?.(reader(trap))) names.add(name);
      return Reflect.apply(Reflect[kind], undefined, args);
    };
    traps[kind] = trap;
  }
  const proxy = new Proxy(object, traps);
  proxies.add(proxy);
  return proxy;
}

/** @param {string} file */
const isBystander = (file) => BYSTANDER.test(file);

/** structuredClone refuses a Proxy, so it gets a second try with copies of ours. */
function hookClone() {
  wrap(globalThis, "structuredClone", function (clone, args) {
    try {
      return clone.apply(this, args);
    } catch (error) {
      if (/** @type {Error} */ (error)?.name !== "DataCloneError") throw error;
      return clone.call(this, withoutProxies(args[0], new Map()), args[1]);
    }
  });
}

/**
 * @param {any} value
 * @param {Map<object, object>} copies since it may hold itself
 */
function withoutProxies(value, copies) {
  if (!value || typeof value !== "object" || (types.isProxy(value) && !proxies.has(value))) return value;
  if (!Array.isArray(value) && ![null, Object.prototype].includes(Object.getPrototypeOf(value))) return value;
  if (!copies.has(value)) {
    const copy = Array.isArray(value) ? new Array(value.length) : Object.create(null);
    copies.set(value, copy);
    for (const [name, part] of Object.entries(value)) copy[name] = withoutProxies(part, copies);
  }
  return copies.get(value);
}

module.exports = {
  caller,
  findDescriptor,
  hookClone,
  isBystander,
  isSite,
  outOfReach,
  reader,
  watchAssignments,
  watchProperty,
  watchedObject,
};
