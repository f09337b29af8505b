"use strict";

const { configs } = require("@eslint/js");

// tsc knows Node's globals, so it is the one to find a name that is not defined.
module.exports = [
  configs.recommended,
  { languageOptions: { sourceType: "commonjs" }, rules: { "no-undef": "off" } },
];
