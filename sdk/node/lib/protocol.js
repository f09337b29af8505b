"use strict";
// The header with which a log is asked for, and the one that promises it. See docs/agents.md.

const { createHmac, randomBytes, timingSafeEqual } = require("node:crypto");
const { now } = require("./log");

const HEADER = "unstale-agent";
const GREETING = "/.well-known/unstale-agent";
const ASKING = /^(1|call) (\d{1,12}) ([0-9a-f]{32}) ([0-9a-f]{64})$/;
const MAX_AGE_SECONDS = 60;
const SECRET = process.env.UNSTALE_AGENT_SECRET ?? "";

/** @typedef {"1" | "call"} Kind who asks: the proxy, or the agent of a site that calls this one */
/** @typedef {{kind: Kind, nonce: string}} Asking */

/**
 * @param {Kind} kind
 * @param {string | number} time
 * @param {string} nonce
 * @param {string} method
 * @param {string} target
 */
function signature(kind, time, nonce, method, target) {
  const words = [kind, time, nonce, ...(kind === "call" ? [method] : []), target];
  return createHmac("sha256", SECRET).update(words.join(" "), "latin1").digest();
}

/**
 * @param {Kind} kind
 * @param {string} method
 * @param {string} target
 */
function ask(kind, method, target) {
  const time = Math.floor(now());
  const nonce = randomBytes(16).toString("hex");
  const signed = signature(kind, time, nonce, method, target).toString("hex");
  return { nonce, header: `${kind} ${time} ${nonce} ${signed}` };
}

/**
 * @param {string} header
 * @param {string} method
 * @param {string} target
 * @returns {Asking | undefined} if it was signed lately, for this very request
 */
function verify(header, method, target) {
  const [, word, time, nonce, signed] = ASKING.exec(header) ?? [];
  if (!signed || Math.abs(now() - Number(time)) > MAX_AGE_SECONDS) return undefined;
  const kind = word === "call" ? "call" : "1";
  const expected = signature(kind, time, nonce, method, target);
  return timingSafeEqual(expected, Buffer.from(signed, "hex")) ? { kind, nonce } : undefined;
}

/**
 * @param {unknown} text JSON from another agent
 * @returns {any} nothing, unless it is an object
 */
function readObject(text) {
  try {
    const found = JSON.parse(String(text));
    return found && typeof found === "object" ? found : undefined;
  } catch {
    return undefined;
  }
}

module.exports = { GREETING, HEADER, ask, readObject, verify };
