"use strict";
// Watches the request as the Fetch API shows it. A site can copy a Request or its Headers in ways that we
// cannot see. So we hook the classes themselves, and recognize any copy by the Via header that the proxy
// sent.

const { callingFunctions } = require("./hooks");
const { charged, currentOwner, guarded, isRecording } = require("./renders");
const { caller, findDescriptor } = require("./watching");

/** @typedef {import("./log").RenderLog} RenderLog */
/** @typedef {{Headers: typeof Headers, Request: typeof Request}} Realm */

const LOOPS = ["entries", "forEach", "keys", "values", Symbol.iterator];
// undici's loops over headers do not count: they only fill other Headers, which we also watch, or send them.
const UNDICI = /^node:internal\/deps\/undici\/|\/next\/dist\/compiled\/edge-runtime\//;
// Next.js sets this in the loop that passes middleware's headers on to the page, where we watch them.
const PASSED_ON = "x-middleware-request-via";

/** What a render pays if its framework has copied the request, and has no integration. */
const WHOLE_REQUEST = {
  says: "A page that it serves counts as reading all headers, and the client's address",
  charge: (/** @type {RenderLog} */ log) => log.lookups.addUnwatched(),
};

/** @type {WeakMap<RenderLog, string>} the Via of each render whose copies are followed */
const vias = new WeakMap();
/** @type {WeakSet<object>} */
const hooked = new WeakSet();

/**
 * From now on, what is looked up in any Headers that hold this Via counts for the render.
 * @param {RenderLog} log
 * @param {string | null | undefined} via
 * @param {Realm} realm whose classes the site's code uses
 */
function followCopies(log, via, realm = globalThis) {
  if (!via) return;
  vias.set(log, via);
  if (hooked.has(realm.Headers)) return;
  hooked.add(realm.Headers);
  hookClasses(realm); // no sooner, since Node loads them on first use
}

/**
 * Notes that the site is reading all the headers. In a Headers, we would see it look up the client's address.
 * In any other copy we would not, so the address counts as read.
 * @param {RenderLog} log
 * @param {string | null | undefined} via
 * @param {Function} getter that the site has called
 */
function noteCopy(log, via, getter) {
  const [copier] = guarded(() => callingFunctions(getter, 2)) ?? [];
  if (via && UNDICI.test(copier?.file ?? "")) log.lookups.addAllHeaders();
  else log.lookups.addUnwatchedHeaders();
  guarded(() => followCopies(log, via));
}

/**
 * Whether lookups in these headers count for the render.
 * @param {RenderLog} log
 * @param {Headers} headers
 */
function isCopy(log, headers) {
  return vias.has(log) && vias.get(log) === unfollowed(log, () => headers.get("via"));
}

/**
 * Makes lookups in these headers count for the render, by giving them the visitor's Via. It is for a request
 * that a framework makes to itself, with some of the visitor's headers.
 * @param {RenderLog} log
 * @param {Headers} headers
 */
function followAsCopy(log, headers) {
  const via = vias.get(log);
  if (via) headers.set("via", via);
  else log.lookups.addAllHeaders();
}

/** @param {RenderLog} log */
const stopFollowing = (log) => vias.delete(log);

/**
 * Runs a framework's own code, whose reads of the headers do not count as lookups.
 * @template T
 * @param {RenderLog} log
 * @param {() => T} work
 */
function unfollowed(log, work) {
  const via = vias.get(log);
  vias.delete(log);
  try {
    return work();
  } finally {
    if (via) vias.set(log, via);
  }
}

/**
 * @param {RenderLog} log
 * @param {unknown} sent the headers of a request to another server, as text or as a list
 */
function noteSent(log, sent) {
  const via = vias.get(log);
  if (via && String(sent).includes(via)) log.lookups.addUnwatched();
}

/**
 * Calls `note` ahead of a method or a getter, while any render is recorded.
 * @param {object} owner
 * @param {string | symbol} name
 * @param {(self: any, args: any[], hook: Function) => void} note
 */
function beforeUse(owner, name, note) {
  const descriptor = findDescriptor(owner, name);
  const kind = descriptor.get ? "get" : "value";
  /** @type {(this: unknown, ...args: unknown[]) => unknown} */
  function hook(...args) {
    if (isRecording()) guarded(() => note(this, args, hook));
    return descriptor[kind].apply(this, args);
  }
  const enumerable = descriptor.enumerable && Object.hasOwn(owner, name);
  Object.defineProperty(owner, name, { ...descriptor, enumerable, [kind]: hook });
}

/** @param {Realm} realm */
function hookClasses(realm) {
  const { prototype } = realm.Headers;
  const { get } = prototype;

  /** @param {unknown} via */
  const lookupsWith = (via) =>
    charged(currentOwner())
      .filter((log) => via && vias.get(log) === via)
      .map((log) => log.lookups);
  /** @param {Headers} headers */
  const lookupsOf = (headers) => lookupsWith(get.call(headers, "via"));
  const isVia = (/** @type {unknown} */ name) => String(name).toLowerCase() === "via";

  for (const method of ["get", "has"]) {
    beforeUse(prototype, method, (headers, [name]) => {
      for (const lookups of lookupsOf(headers)) {
        if (isVia(name)) lookups.addAllHeaders();
        else lookups.addHeader(name);
      }
    });
  }
  for (const method of LOOPS) {
    beforeUse(prototype, method, (headers, _, hook) => {
      const found = lookupsOf(headers);
      if (!found.length || UNDICI.test(caller(hook))) return;
      for (const lookups of found) lookups.addUnwatchedHeaders();
    });
  }
  for (const method of ["set", "append", "delete"]) {
    beforeUse(prototype, method, (headers, [name, value]) => {
      // Once its Via has changed we cannot recognize this copy, so all the headers count as read.
      if (isVia(name)) for (const lookups of lookupsOf(headers)) lookups.addUnwatchedHeaders();
      if (name === PASSED_ON) for (const lookups of lookupsWith(value)) lookups.takeBackUnwatchedHeaders();
    });
  }
  // The Edge runtime's Request is a subclass, and clone() gives an instance of the base class.
  let base = realm.Request.prototype;
  while (!Object.hasOwn(base, "url")) base = Object.getPrototypeOf(base);
  beforeUse(base, "url", (request) => {
    for (const lookups of lookupsOf(request.headers)) lookups.parameters.addAll();
  });
}

/**
 * @param {object} owner a URLSearchParams, or the prototype of a subclass
 * @param {() => RenderLog[]} logs those whose query it is
 */
function watchSearchParams(owner, logs) {
  for (const method of ["get", "getAll", "has"]) {
    beforeUse(owner, method, (_, [name]) => {
      for (const log of logs()) log.lookups.parameters.add(String(name));
    });
  }
  for (const whole of [...LOOPS, "size", "toString"].filter((name) => name in owner)) {
    beforeUse(owner, whole, () => {
      for (const log of logs()) log.lookups.parameters.addAll();
    });
  }
}

module.exports = {
  WHOLE_REQUEST,
  beforeUse,
  followAsCopy,
  followCopies,
  isCopy,
  noteCopy,
  noteSent,
  stopFollowing,
  unfollowed,
  watchSearchParams,
};
