"use strict";
// SvelteKit, through adapter-node. It reads the Cookie header of every request to make `event.cookies`, and
// `event.fetch` passes all cookies on. Each such read first counts as a read of all cookies. We take that
// back once we watch the event that got them, so nothing is missed if that event never comes.

const { AsyncLocalStorage } = require("node:async_hooks");
const { WHOLE_REQUEST, beforeUse, followAsCopy, isCopy, unfollowed } = require("../fetch-api");
const { callingFunctions, wrap } = require("../hooks");
const { ALL } = require("../lookups");
const { charged, currentOwner, currentRender, guarded } = require("../renders");

/** @typedef {import("../log").RenderLog} RenderLog */

/** @type {WeakSet<RenderLog>} the renders that SvelteKit serves */
const served = new WeakSet();
/** @type {WeakSet<Headers>} of the requests whose `cookies` have been made, and are not yet watched */
const awaited = new WeakSet();
/** @type {WeakMap<Headers, number>} how often Cookie was read in those of a request that the site made */
const cookieReads = new WeakMap();
let isHooked = false;

/** @param {RenderLog} log */
function onRequest(log) {
  served.add(log);
  if (isHooked) return;
  isHooked = true;
  wrap(Headers.prototype, "get", getHeader);
  for (const method of ["set", "append"]) {
    beforeUse(Headers.prototype, method, (_, [name]) => noteHeaderSet(String(name)));
  }
  // SvelteKit stores each event for getRequestEvent(), before the site's `handle` gets it.
  wrap(AsyncLocalStorage.prototype, "run", function (run, args) {
    guarded(() => noteStore(args[0]));
    return run.apply(this, args);
  });
}

const servedRenders = () => charged(currentOwner()).filter((log) => served.has(log));

/**
 * @this {Headers}
 * @param {Function} get
 * @param {unknown[]} args
 */
function getHeader(get, args) {
  const [name] = args;
  if ((name !== "cookie" && name !== "accept") || servedRenders().length === 0) return get.apply(this, args);
  const reader = guarded(() => callingFunctions(getHeader, 2)[1]?.name); // the first is our own wrapper
  if (name === "cookie") guarded(() => noteCookieRead(this, reader));
  // It reads Accept for every page, and uses it only for a POST.
  const log = reader === "is_action_json_request" && currentRender();
  return log ? unfollowed(log, () => get.apply(this, args)) : get.apply(this, args);
}

/**
 * @param {Headers} headers
 * @param {string | undefined} reader the function's name
 */
function noteCookieRead(headers, reader) {
  if (reader === "get_cookies") awaited.add(headers);
  // fetch-api.js counts a read in the visitor's own request. Any other request may be about to get the
  // visitor's cookies, so count it here.
  for (const log of servedRenders().filter((each) => !isCopy(each, headers))) {
    log.lookups.cookies.addAll();
    if (log === currentRender()) cookieReads.set(headers, (cookieReads.get(headers) ?? 0) + 1);
  }
}

/** @param {string} name */
function noteHeaderSet(name) {
  if (name.toLowerCase() !== "cache-control") return;
  for (const log of servedRenders()) log.framework = ""; // the site chose this one, so it is no default
}

/** @param {any} store of any AsyncLocalStorage */
function noteStore(store) {
  const log = currentRender();
  if (!log || !served.has(log)) return;
  const event = store?.event;
  if (!awaited.delete(event?.request?.headers)) return;

  beforeUse(event.cookies, "get", (_, [name]) => log.lookups.cookies.add(name));
  beforeUse(event.cookies, "getAll", () => log.lookups.cookies.addAll());
  const { headers } = event.request;
  if (isCopy(log, headers)) {
    log.lookups.cookies.takeBack(ALL);
  } else if (event.isSubRequest) {
    followAsCopy(log, headers);
    for (let left = cookieReads.get(headers) ?? 0; left > 0; left--) log.lookups.cookies.takeBack(ALL);
  }
  // The proxy then ignores the `private, no-store` that SvelteKit puts on all data.
  if (event.isDataRequest && !event.isSubRequest) log.framework = "sveltekit";
}

/** @type {import("../integration").Integration} */
const integration = {
  name: "sveltekit",
  library: { name: "@sveltejs/kit", oldest: "2.31", newest: "3" },
  adapter: { copiesHeadersIn: /^getRequest < ssr$/, onRequest },
  patches: "`Headers`, `event.cookies` and `AsyncLocalStorage.run`",
  without: WHOLE_REQUEST,
};

module.exports = { integration };
