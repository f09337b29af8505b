"use strict";
// Astro, through its adapter for Node. `Astro.cookies` parses the Cookie header when it is first asked for one.

const { WHOLE_REQUEST, unfollowed } = require("../fetch-api");
const { wrap } = require("../hooks");
const { charged, currentOwner, currentRender, guarded } = require("../renders");

const COOKIES = Symbol.for("astro.cookies");

/** @type {WeakSet<object>} */
const hooked = new WeakSet();

/**
 * Hooks the class of `Astro.cookies`. It is inside the site's bundle, but Astro leaves an instance on each
 * response, so we get it from the first one. Until then, a lookup of one cookie counts as one of them all.
 */
function findCookies() {
  if (COOKIES in Response.prototype) return;
  Object.defineProperty(Response.prototype, COOKIES, {
    configurable: true,
    set(value) {
      Object.defineProperty(this, COOKIES, { value, writable: true, enumerable: true, configurable: true });
      if (value) guarded(() => hookCookies(Object.getPrototypeOf(value)));
    },
  });
}

/** @param {object} prototype */
function hookCookies(prototype) {
  if (hooked.has(prototype)) return;
  hooked.add(prototype);
  for (const method of ["get", "has"]) {
    wrap(prototype, method, function (lookUp, args) {
      for (const log of charged(currentOwner())) log.lookups.cookies.add(args[0]);
      const log = currentRender();
      return log ? unfollowed(log, () => lookUp.apply(this, args)) : lookUp.apply(this, args);
    });
  }
}

/** @type {import("../integration").Integration} */
const integration = {
  name: "astro",
  library: { name: "astro", oldest: "6.0", newest: "7" },
  adapter: {
    copiesHeadersIn: /^makeRequestHeaders < createRequest(?:FromNodeRequest)?$/,
    onRequest: findCookies,
  },
  patches: "`Headers` and `Astro.cookies`",
  without: WHOLE_REQUEST,
};

module.exports = { integration };
