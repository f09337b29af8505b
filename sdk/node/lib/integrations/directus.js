"use strict";
// Directus, whose caches would hide the statements behind a response, and behind the right to see it.

const { Server } = require("node:net");
const { callers, wrap } = require("../hooks");
const { copiesCalling } = require("../integration");
const { now } = require("../log");
const { chargeForGood, currentRender, guarded } = require("../renders");

/** @typedef {import("../log").RenderLog} RenderLog */

const SERVER = /\/@directus\/api\/dist\/server\.js$/;
// Directus builds its model of the database, and its flows, from these tables, and keeps them in memory. That
// is far too slow to repeat for each render, so every render is made to depend on all of their rows.
const REMEMBERED = ["collections", "fields", "relations", "flows", "operations"];

/** Hooks Directus when it starts its server. Its modules are ES modules, whose loading we do not see. */
function awaitDirectus() {
  wrap(Server.prototype, "listen", function hook(listen, args) {
    guarded(() => {
      const file = callers(hook, 10).find((each) => SERVER.test(each));
      const copy = file && copiesCalling(hook).find((each) => each.integration === integration);
      if (copy) void hookDirectus(copy, file);
    });
    return listen.apply(this, args);
  });
}

/**
 * @param {import("../integration").Copy} copy
 * @param {string} server the URL of the module that starts it
 */
async function hookDirectus(copy, server) {
  let isHooked = false;
  chargeForGood((log) => {
    if (!isHooked && !copy.absence) log.doubt("framework-cache", "Directus has only just started");
    for (const name of REMEMBERED) dependOn(log, name);
  });
  copy.chargeEveryRender();

  const files = ["cache.js", "permissions/cache.js", "services/graphql/schema-cache.js"];
  const loading = files.map((file) => import(new URL(file, server).href).catch(() => undefined));
  const [responses, permissions, graphql] = await Promise.all(loading);
  copy.patch(() => {
    const { cache } = responses.getCache(); // there is none without CACHE_ENABLED
    if (cache) passBy(cache);
    passBy(permissions.useCache());
    // A role's GraphQL schema is as slow to build as the model. It has only what that role may read.
    wrap(graphql.cache, "get", function (get, args) {
      const log = currentRender();
      if (log) dependOn(log, "permissions");
      return get.apply(this, args);
    });
  });
  isHooked = true;
}

/**
 * @param {RenderLog} log
 * @param {string} name of one of Directus's own tables
 */
function dependOn(log, name) {
  const sql = `select * from directus_${name}`;
  log.add({ sql, at: now() }, sql.length);
}

/**
 * A render gets a cache of its own, which starts empty. Other requests use the real one as before.
 * @param {object} cache
 */
function passBy(cache) {
  /** @type {WeakMap<RenderLog, Map<string, unknown>>} */
  const scratch = new WeakMap();
  wrap(cache, "get", function (get, args) {
    const log = currentRender();
    return log ? Promise.resolve(copyOf(scratch.get(log)?.get(args[0]))) : get.apply(this, args);
  });
  wrap(cache, "set", function (set, args) {
    const log = currentRender();
    if (!log) return set.apply(this, args);
    guarded(() => scratch.set(log, (scratch.get(log) ?? new Map()).set(args[0], copyOf(args[1]))));
    return Promise.resolve(true);
  });
}

/**
 * A copy of a value, since Directus may change what it takes from a cache, or has put there.
 * @param {unknown} value
 */
const copyOf = (value) => (Buffer.isBuffer(value) ? value : structuredClone(value));

/** @type {import("../integration").Integration} */
const integration = {
  name: "directus",
  library: { name: "@directus/api", oldest: "23", newest: "39" },
  atStart: awaitDirectus,
  patches: "Its caches of responses and of permissions",
  without: {
    says: "A page that it answers for gets the short life",
    charge: (log, why) => log.doubt("framework-cache", why),
  },
};

module.exports = { integration };
