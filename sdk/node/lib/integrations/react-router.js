"use strict";
// React Router, through its adapter for Express, which react-router-serve uses too. It reads no header and no
// cookie by itself.

const { WHOLE_REQUEST } = require("../fetch-api");

/** @type {import("../integration").Integration} */
const integration = {
  name: "react-router",
  library: { name: "@react-router/express", oldest: "7.0", newest: "8" },
  adapter: { copiesHeadersIn: /^createRemixHeaders < createRemixRequest$/ },
  patches: "`Headers`",
  without: WHOLE_REQUEST,
};

module.exports = { integration };
