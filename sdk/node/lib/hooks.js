"use strict";
// Ways into other people's code.

const Module = require("node:module");
const { chargeForGood } = require("./renders");

/** @type {Array<{library: string, file: RegExp, hook: (exports: any, module: Module) => void}>} */
const waiting = [];

/**
 * Replaces a method. `around` gets the original, which it must call.
 * @param {any} owner
 * @param {string} name
 * @param {(this: any, original: Function, args: any[]) => any} around
 */
function wrap(owner, name, around) {
  const original = owner[name];
  if (typeof original !== "function") throw new TypeError(`${name} is not a function`);
  /** @type {(this: unknown, ...args: unknown[]) => unknown} */
  owner[name] = function (...args) {
    return around.call(this, original, args);
  };
}

/**
 * Calls `hook` once a file has been loaded. It goes by file, since bundlers rename packages.
 * @param {string} library
 * @param {RegExp} file
 * @param {(exports: any, module: Module) => void} hook
 */
function onLoad(library, file, hook) {
  if (waiting.push({ library, file, hook }) > 1) return;
  wrap(Module.prototype, "load", function (load, args) {
    const result = load.apply(this, args);
    const path = String(args[0]).replaceAll("\\", "/");
    for (const entry of waiting) {
      try {
        if (entry.file.test(path)) entry.hook(this.exports, this);
      } catch {
        chargeForGood((log) => log.refuse("hook-failed", `this version of ${entry.library}`));
      }
    }
    return result;
  });
}

/**
 * Like `wrap`, for a function that a module exports through a getter, which cannot be replaced.
 * @param {Module} module
 * @param {string} name
 * @param {(this: any, original: Function, args: any[]) => any} around
 */
function wrapExport(module, name, around) {
  module.exports = { __esModule: true, ...module.exports };
  wrap(module.exports, name, around);
}

/**
 * The files of the functions that led to `callee`, nearest first.
 * @param {Function} callee
 * @param {number} depth
 * @returns {string[]}
 */
function callers(callee, depth) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  try {
    Error.stackTraceLimit = depth;
    Error.prepareStackTrace = (_, frames) => frames.map((frame) => frame.getFileName() ?? "");
    const trace = { stack: [] };
    Error.captureStackTrace(trace, callee);
    return trace.stack;
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}

module.exports = { callers, onLoad, wrap, wrapExport };
