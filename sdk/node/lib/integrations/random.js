"use strict";
// Notes the random bytes that a render draws. A CSP nonce becomes a slot only if it was made of them.

const crypto = require("node:crypto");
const { wrap } = require("../hooks");
const { currentRender, guarded } = require("../renders");

const MAX_DRAWS = 256;
const MIN_BYTES = 12;
const MAX_BYTES = 128;

function hookRandom() {
  const web = Object.getPrototypeOf(crypto.webcrypto);
  watchResult(crypto, "randomBytes");
  watchResult(crypto, "randomUUID");
  watchResult(web, "getRandomValues");
  watchResult(web, "randomUUID");
}

/**
 * @param {object} owner
 * @param {string} method
 */
function watchResult(owner, method) {
  wrap(owner, method, function (original, args) {
    const log = currentRender();
    if (!log) return original.apply(this, args);
    const [size, callback] = args;
    if (typeof callback === "function") {
      return original.call(this, size, (/** @type {unknown} */ error, /** @type {unknown} */ drawn) => {
        guarded(() => note(log, drawn));
        callback(error, drawn);
      });
    }
    const drawn = original.apply(this, args);
    guarded(() => note(log, drawn));
    return drawn;
  });
}

/**
 * @param {import("../log").RenderLog} log
 * @param {unknown} drawn bytes, or the text of a UUID
 */
function note(log, drawn) {
  const view = typeof drawn === "string" ? Buffer.from(drawn.replaceAll("-", ""), "hex") : drawn;
  if (!ArrayBuffer.isView(view) || log.random.length >= MAX_DRAWS) return;
  if (view.byteLength < MIN_BYTES || view.byteLength > MAX_BYTES) return;
  log.random.push(Buffer.from(view.buffer, view.byteOffset, view.byteLength).toString("base64"));
}

/** @type {import("../integration").Integration} */
const integration = {
  name: "random",
  atStart: hookRandom,
  patches: "`randomBytes`, `randomUUID` and `getRandomValues`",
  // The proxy then finds no draw for the nonce, so there is nothing to charge.
  without: { says: "A page with a CSP nonce is not stored", charge: () => {} },
};

module.exports = { integration };
