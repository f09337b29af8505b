"use strict";
// The renders in flight, and which of them are charged with what happens now.

const { AsyncLocalStorage } = require("node:async_hooks");
const { RenderLog } = require("./log");

/**
 * Whom some work is done for: a render, or the response to a request that is not recorded.
 * @typedef {RenderLog | import("node:http").ServerResponse | undefined} Owner
 */

const MAX_MILLISECONDS = 60_000; // twice as long as the proxy waits for a page

/** @type {AsyncLocalStorage<Owner>} */
const owners = new AsyncLocalStorage();
/** @type {Map<RenderLog, NodeJS.Timeout>} */
const inFlight = new Map();
/** @type {Array<(log: RenderLog) => void>} */
const blindSpots = [];

function beginRender() {
  const log = new RenderLog();
  const giveUp = () => {
    log.refuse("too-slow");
    endRender(log);
  };
  inFlight.set(log, setTimeout(giveUp, MAX_MILLISECONDS).unref());
  for (const report of blindSpots) report(log);
  return log;
}

/** @param {RenderLog} log */
function endRender(log) {
  clearTimeout(inFlight.get(log));
  inFlight.delete(log);
  if (!inFlight.size) owners.disable(); // while it is on, every promise in the process costs more
}

/**
 * Calls `report` for every render, now and from now on. It is for something that we cannot follow.
 * @param {(log: RenderLog) => void} report
 */
function chargeForGood(report) {
  blindSpots.push(report);
  for (const log of inFlight.keys()) report(log);
}

/** Refuses every render in flight. Any may have had a statement waiting in the driver that was never sent. */
function connectionFailed() {
  for (const log of inFlight.keys()) log.refuse("error", "a connection to Postgres failed");
}

const isRecording = () => inFlight.size > 0;
const currentOwner = () => owners.getStore();

/** The render that the caller is part of, if that is known. */
function currentRender() {
  const owner = owners.getStore();
  return owner instanceof RenderLog && inFlight.has(owner) ? owner : undefined;
}

/**
 * The renders that may use what is done for this owner. If the owner is unknown or has ended, that is all of
 * them: an ended request's context lingers in its timers and connections, which go on to work for others.
 * @param {Owner} owner
 * @returns {RenderLog[]}
 */
function charged(owner) {
  if (owner instanceof RenderLog) return inFlight.has(owner) ? [owner] : [...inFlight.keys()];
  return owner && !owner.writableEnded && !owner.destroyed ? [] : [...inFlight.keys()];
}

/**
 * @template T
 * @param {Owner} owner
 * @param {() => T} work
 */
function runFor(owner, work) {
  return inFlight.size ? owners.run(owner, work) : work();
}

/**
 * The callback will run for the present owner, whoever calls it.
 * @param {Function} callback
 */
function bind(callback) {
  const owner = owners.getStore();
  /** @type {(this: unknown, ...args: unknown[]) => unknown} */
  return function (...args) {
    return runFor(owner, () => callback.apply(this, args));
  };
}

/**
 * Around our code that runs inside the site's. If it fails, the pages in flight are not stored.
 * @template T
 * @param {() => T} work
 */
function guarded(work) {
  try {
    return work();
  } catch (error) {
    // The message may quote a value, so it is left out.
    for (const log of inFlight.keys()) log.refuse("hook-failed", error instanceof Error ? error.name : "");
    return undefined;
  }
}

module.exports = {
  beginRender,
  bind,
  chargeForGood,
  charged,
  connectionFailed,
  currentOwner,
  currentRender,
  endRender,
  guarded,
  isRecording,
  runFor,
};
