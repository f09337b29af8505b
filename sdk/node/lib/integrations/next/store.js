"use strict";
// Next.js's cookies() and headers(), which are getters of a store that it makes for each request.

const { noteCopy, unfollowed } = require("../../fetch-api");
const { findDescriptor } = require("../../watching");

/** @typedef {import("../../log").RenderLog} RenderLog */

/** @type {WeakSet<object>} */
const watchedStores = new WeakSet();

/**
 * @param {RenderLog} log
 * @param {any} store
 */
function watchRequestStore(log, store) {
  if (watchedStores.has(store)) return;
  watchedStores.add(store);
  replaceResult(log, store, "headers", (headers) => watchHeaders(log, headers));
  replaceResult(log, store, "cookies", (jar) => watchCookies(log, jar));
  // What cookies() gives in middleware and route handlers. It wraps the next one, which Next.js itself uses.
  replaceResult(log, store, "userspaceMutableCookies", (jar) => watchCookies(log, jar));
  replaceResult(log, store, "mutableCookies", (jar) => jar);
}

/**
 * A prefetch that may use the visitor's cookies is a prerender, whose store has plain properties.
 * @param {RenderLog} log
 * @param {any} store
 */
function watchPrefetchStore(log, store) {
  if (watchedStores.has(store)) return;
  watchedStores.add(store);
  store.headers &&= watchHeaders(log, store.headers);
  store.cookies = watchCookies(log, store.cookies);
}

/**
 * Makes a getter return a watched stand-in for its result. What the getter itself reads is not a lookup.
 * @param {RenderLog} log
 * @param {object} owner
 * @param {string} property
 * @param {(inner: any) => object} watch
 */
function replaceResult(log, owner, property, watch) {
  const { get, set } = findDescriptor(owner, property);
  if (!get) throw new TypeError(`${property} has no getter`);
  const standIns = new WeakMap();
  const watching = () => {
    const inner = unfollowed(log, () => get.call(owner));
    if (!standIns.has(inner)) standIns.set(inner, watch(inner));
    return standIns.get(inner);
  };
  Object.defineProperty(owner, property, { get: watching, set, configurable: true });
}

/**
 * @param {RenderLog} log
 * @param {Headers} headers
 */
function watchHeaders(log, headers) {
  return watchLookups(
    headers,
    (name) => log.lookups.addHeader(name),
    (getter) => noteCopy(log, headers.get("via"), getter),
  );
}

/**
 * @param {RenderLog} log
 * @param {object} jar
 */
function watchCookies({ lookups }, jar) {
  return watchLookups(
    jar,
    (name) => lookups.cookies.add(name?.name ?? name),
    () => lookups.cookies.addAll(),
  );
}

/**
 * @param {any} inner cookies or headers
 * @param {(name: any) => void} one for a lookup by name
 * @param {(getter: Function) => void} all for any other use
 */
function watchLookups(inner, one, all) {
  return new Proxy(inner, {
    get: function get(_, property) {
      const value = inner[property];
      if (typeof value !== "function" || property === "constructor") {
        if (value !== undefined) all(get);
        return value;
      }
      // A method counts only when it is called. Next.js 15 takes them all, to put them on a promise.
      return function method(/** @type {unknown[]} */ ...args) {
        if (property === "get" || property === "has" || property === "getAll") one(args[0]);
        else all(method);
        return value.apply(inner, args);
      };
    },
  });
}

module.exports = { replaceResult, watchCookies, watchPrefetchStore, watchRequestStore };
