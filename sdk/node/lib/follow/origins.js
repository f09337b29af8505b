"use strict";
// UNSTALE_FOLLOW: the origins of the site's own APIs.

let setting = "";
/** @type {Set<string>} */
let origins = new Set();

/** It is read anew each time, since a site may load it from a .env file after the agent has started. */
function followedOrigins() {
  const latest = process.env.UNSTALE_FOLLOW ?? "";
  if (latest !== setting) origins = new Set(latest.split(",").flatMap(readOrigin));
  setting = latest;
  return origins;
}

/**
 * @param {string} entry
 * @param {number} position
 * @returns {string[]}
 */
function readOrigin(entry, position) {
  if (!entry.trim()) return [];
  if (/^\s*https?:\/\//i.test(entry) && URL.canParse(entry)) return [new URL(entry).origin];
  // The entry may hold a password, so it is not shown.
  process.emitWarning(
    `unstale: entry ${position + 1} of UNSTALE_FOLLOW is left out. It must be like https://cms.example.com`,
  );
  return [];
}

module.exports = { followedOrigins };
