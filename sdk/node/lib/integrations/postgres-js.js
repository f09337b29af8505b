"use strict";
// postgres.js needs no hooks. But we rely on how it batches its statements, and know its own by their text.

/** @type {import("../integration").Integration} */
const integration = {
  name: "postgres-js",
  library: { name: "postgres", oldest: "3.4", newest: "4" },
  patches: "Nothing",
  without: {
    says: "A page that is rendered while it runs a statement is not stored",
    charge: (log, why) => log.refuse("unfit-library", why),
  },
};

module.exports = { integration };
