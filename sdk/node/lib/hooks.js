"use strict";
// Helpers that wrap other code's functions, and that find out who called them.

const Module = require("node:module");

/** @type {Array<{file: RegExp, hook: (module: Module, file: string) => void}>} */
const waiting = [];
const always = () => true;
/** @type {() => boolean} the switch of the hooks that are being installed */
let installing = always;

/**
 * Replaces a method. `around` gets the original, which it must call.
 * @param {any} owner
 * @param {string} name
 * @param {(this: any, original: Function, args: any[]) => any} around
 */
function wrap(owner, name, around) {
  const original = owner[name];
  if (typeof original !== "function") throw new TypeError(`${name} is not a function`);
  const isWanted = installing;
  /** @type {(this: unknown, ...args: unknown[]) => unknown} */
  function wrapper(...args) {
    return isWanted() ? around.call(this, original, args) : original.apply(this, args);
  }
  // util.promisify, for one, keeps what it knows of a function under a symbol.
  for (const symbol of Object.getOwnPropertySymbols(original)) {
    Reflect.set(wrapper, symbol, original[symbol]);
  }
  owner[name] = wrapper;
}

/**
 * Runs `install`. Each hook that it adds is skipped from the moment that `isWanted` returns false.
 * @param {() => boolean} isWanted
 * @param {() => void} install
 */
function whileWanted(isWanted, install) {
  const before = installing;
  installing = isWanted;
  try {
    install();
  } finally {
    installing = before;
  }
}

/**
 * Calls `hook` once a file has been loaded. It goes by file, since bundlers rename packages.
 * @param {RegExp} file
 * @param {(module: Module, file: string) => void} hook which must not throw
 */
function onLoad(file, hook) {
  if (waiting.push({ file, hook }) > 1) return;
  wrap(Module.prototype, "load", function (load, args) {
    const result = load.apply(this, args);
    const path = String(args[0]).replaceAll("\\", "/");
    for (const entry of waiting) {
      if (entry.file.test(path)) entry.hook(this, path);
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
 */
function callers(callee, depth) {
  return frames(callee, depth).map((frame) => frame.getFileName() ?? "");
}

/**
 * Like `callers`, with each function's name, and without those that are built in, such as `Object.entries`.
 * @param {Function} callee
 * @param {number} depth
 */
function callingFunctions(callee, depth) {
  const described = frames(callee, depth).map((frame) => ({
    file: (frame.getFileName() ?? "").replaceAll("\\", "/"),
    name: (frame.getFunctionName() ?? "").replace(/\$\d+$/, ""), // a bundler numbers those of one name
  }));
  return described.filter(({ file }) => file);
}

/**
 * @param {Function} callee
 * @param {number} depth
 * @returns {NodeJS.CallSite[]}
 */
function frames(callee, depth) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  try {
    Error.stackTraceLimit = depth;
    Error.prepareStackTrace = (_, found) => found;
    const trace = { stack: [] };
    Error.captureStackTrace(trace, callee);
    // While one stack trace is being formatted, V8 gives any other as text.
    return Array.isArray(trace.stack) ? trace.stack : [];
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}

module.exports = { callers, callingFunctions, frames, onLoad, whileWanted, wrap, wrapExport };
