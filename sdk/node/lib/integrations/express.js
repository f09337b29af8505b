"use strict";
// Express. query.js and watching.js know its files by name, and excuse what they read to route a request.

const { wrap } = require("../hooks");
const { EXPRESS_REQUEST, watchedQueryOf } = require("../query");

/**
 * In Express 5, `req.query` is a getter that parses the query each time.
 * @param {object} prototype of its requests
 */
function hookRequest(prototype) {
  const { get } = Object.getOwnPropertyDescriptor(prototype, "query") ?? {};
  if (!get) return;
  const getter = { get };
  wrap(getter, "get", function (parse) {
    return watchedQueryOf(this, parse.call(this));
  });
  Object.defineProperty(prototype, "query", getter);
}

/** @type {import("../integration").Integration} */
const integration = {
  name: "express",
  library: { name: "express", oldest: "4.17.1", newest: "5" },
  onLoad: [[EXPRESS_REQUEST, hookRequest]],
  patches: "`req.query`",
  without: {
    says: "A page that it serves is not stored",
    charge: (log, why) => log.refuseFramework(why),
  },
};

module.exports = { integration };
