"use strict";
// Every integration. The table in docs/integrations.md is made from this list.

const INTEGRATIONS = [
  require("./pg").integration,
  require("./postgres-js").integration,
  require("./next").integration,
  require("./express").integration,
  require("./react-router").integration,
  require("./sveltekit").integration,
  require("./astro").integration,
  require("./directus").integration,
  require("./files").integration,
  require("./signatures").integration,
  require("./random").integration,
];

module.exports = { INTEGRATIONS };
