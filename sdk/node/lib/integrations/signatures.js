"use strict";
// Signatures that expire. A page that checked one, or that holds one in a link, must not outlive it.
// We look at the text that Node is asked to sign, so the library does not matter, nor whether it is bundled.

const crypto = require("node:crypto");
const { types } = require("node:util");
const { wrap } = require("../hooks");
const { now } = require("../log");
const { currentRender, guarded } = require("../renders");

const MAX_BYTES = 100_000;
const JWT = /^e[\w-]+\.(e[\w-]+)$/; // its head and its claims. In base64, `{` starts with an e
const SIGNED_URL = /^(?:AWS4|GOOG4)-[A-Z0-9-]+\n|"AWS:EpochTime"/; // of S3 and its kin, or CloudFront

function hookSignatures() {
  const subtle = Object.getPrototypeOf(crypto.webcrypto.subtle);
  for (const kind of [crypto.Hmac, crypto.Sign, crypto.Verify]) watchArgument(kind.prototype, "update", 0);
  watchArgument(crypto, "sign", 1);
  watchArgument(crypto, "verify", 1);
  watchArgument(subtle, "sign", 2);
  watchArgument(subtle, "verify", 3);
}

/**
 * @param {object} owner
 * @param {string} method
 * @param {number} position of the data that is signed
 */
function watchArgument(owner, method, position) {
  wrap(owner, method, function (original, args) {
    const log = currentRender();
    if (log) guarded(() => noteSigned(log, asText(args[position])));
    return original.apply(this, args);
  });
}

/** @param {unknown} data */
function asText(data) {
  if (typeof data === "string") return data.slice(0, MAX_BYTES);
  if (types.isArrayBuffer(data)) return Buffer.from(data).toString("latin1", 0, MAX_BYTES);
  if (!ArrayBuffer.isView(data)) return "";
  return Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("latin1", 0, MAX_BYTES);
}

/**
 * @param {import("../log").RenderLog} log
 * @param {string} text
 */
function noteSigned(log, text) {
  if (SIGNED_URL.test(text)) log.doubt("signature", "a signed URL");
  const { exp, nbf } = readClaims(text);
  if (exp === undefined && nbf === undefined) return;
  log.doubt("signature", "a JWT");
  const present = now();
  // Checking a token signs it again, so we cannot tell a check from a new token that the page shows. End the
  // page's life halfway through the token's, so that the last visitor still has time to use it.
  if (exp > present) log.expires = Math.min(log.expires, present + (exp - present) / 2);
  if (nbf > present) log.expires = Math.min(log.expires, nbf);
}

/** @param {string} text */
function readClaims(text) {
  const claims = JWT.exec(text)?.[1];
  if (!claims) return {};
  try {
    return JSON.parse(Buffer.from(claims, "base64url").toString()) ?? {};
  } catch {
    return {};
  }
}

/** @type {import("../integration").Integration} */
const integration = {
  name: "signatures",
  atStart: hookSignatures,
  patches: "What signs or verifies in `node:crypto` and `crypto.subtle`",
  // A token may end sooner than the short life.
  without: { says: "No recorded page is stored", charge: (log, why) => log.refuse("unfit-library", why) },
};

module.exports = { integration };
