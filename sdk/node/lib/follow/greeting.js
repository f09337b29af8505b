"use strict";
// Asks the followed APIs for their releases, on the proxy's behalf.

const http = require("node:http");
const https = require("node:https");
const { GREETING, HEADER, ask, readObject } = require("../protocol");
const { accountedFor } = require("../services");
const { followedOrigins } = require("./origins");

const MAX_MILLISECONDS = 2000;

/**
 * @param {string} query of the greeting that we are to answer. It names the APIs that it has come through
 * @returns {Promise<Record<string, object | null>>} by origin
 */
async function greetApis(query) {
  const passed = new URLSearchParams(query).getAll("via");
  const origins = [...followedOrigins()].filter((origin) => !passed.includes(origin));
  const answers = origins.map(async (origin) => {
    const via = new URLSearchParams(query);
    via.append("via", origin);
    return [origin, await greet(origin, `${GREETING}?${via}`)];
  });
  return Object.fromEntries(await Promise.all(answers));
}

/**
 * @param {string} origin
 * @param {string} target
 * @returns {Promise<object | null>} an empty object if the API has no agent, and null if it is down
 */
function greet(origin, target) {
  const { nonce, header } = ask("1", "HEAD", target);
  const options = {
    method: "HEAD",
    headers: { [HEADER]: header },
    signal: AbortSignal.timeout(MAX_MILLISECONDS),
  };
  return new Promise((resolve) => {
    const request = (origin.startsWith("https:") ? https : http).request(origin + target, options);
    accountedFor.add(request);
    request.on("error", () => resolve(null));
    request.on("response", (response) => {
      const said = readObject(response.resume().headers[HEADER]);
      const isDown = Number(response.statusCode) >= 500 || response.statusCode === 429;
      if (said?.nonce === nonce) resolve(said);
      else resolve(isDown ? null : {});
    });
    request.end();
  });
}

module.exports = { greetApis };
