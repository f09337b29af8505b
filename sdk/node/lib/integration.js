"use strict";
// What an integration declares, how it is installed, and what a render pays while it is absent.
// It is absent if it is off, does not fit its library's version, or finds no place for a hook.

const { callers, onLoad, whileWanted } = require("./hooks");
const { findBundled, findPackage, isWithin } = require("./packages");
const { chargeForGood, charged } = require("./renders");

/** @typedef {import("./log").RenderLog} RenderLog */
/** @typedef {{name: string, oldest: string, newest: string}} Library */

/**
 * @typedef {object} Integration
 * @property {string} name as in the map's `off`
 * @property {Library} [library] none, if it patches Node itself
 * @property {Array<[RegExp, (exports: any, module: import("node:module")) => void]>} [onLoad] hooks, by file
 * @property {() => void} [atStart] hooks on Node itself
 * @property {Adapter} [adapter] if it is a framework that gives the site a Request of the Fetch API
 * @property {string} patches for the manual
 * @property {{says: string, charge: (log: RenderLog, why: string) => void}} without what its absence costs
 */

/**
 * The part of a framework that turns Node's request into a Request of the Fetch API. It is often bundled, so
 * we recognize it by its functions' names.
 * @typedef {object} Adapter
 * @property {RegExp} copiesHeadersIn the function that does so and its caller, as in "inner < outer"
 * @property {(log: RenderLog) => void} [onRequest] is called while it does
 */

/** One copy of a library. A site may have several, of different versions. */
class Copy {
  /** Why its integration is absent, if it is. */
  absence = "";

  /** @param {Integration} integration */
  constructor(integration) {
    this.integration = integration;
  }

  /** @param {string} why */
  giveUp(why) {
    if (this.absence) return;
    this.absence = why;
    isAnyAbsent = true;
    process.emitWarning(`unstale: ${why}. ${this.integration.without.says}`);
  }

  /** @param {RenderLog[]} logs of the renders that use it */
  chargeIfAbsent(logs) {
    if (!this.absence) return;
    for (const log of logs) this.integration.without.charge(log, this.absence);
  }

  /** Makes every render pay for its absence. It is for when we cannot tell which renders use it. */
  chargeEveryRender() {
    chargeForGood((log) => this.chargeIfAbsent([log]));
  }

  /** @param {() => void} hook */
  patch(hook) {
    if (this.absence) return;
    try {
      whileWanted(() => !this.absence, hook);
    } catch {
      this.giveUp(`${this.integration.name} has no place for one of the agent's hooks`);
      this.chargeIfAbsent(charged(undefined));
      if (!this.integration.library) this.chargeEveryRender();
    }
  }
}

/** @type {Integration[]} */
let known = [];
/** @type {Map<string, Copy>} by the library's folder, or else by the integration's name */
const copies = new Map();
/** @type {Set<string>} */
const off = new Set();
let isAnyAbsent = false;

/** @param {Integration[]} integrations */
function install(integrations) {
  known = integrations;
  for (const integration of integrations) {
    if (integration.atStart) {
      const copy = new Copy(integration);
      copies.set(integration.name, copy);
      copy.patch(integration.atStart);
    }
    for (const [pattern, hook] of integration.onLoad ?? []) {
      onLoad(pattern, (module, file) => {
        const copy = copyAt(file) ?? unknownCopy(integration);
        copy.patch(() => hook(module.exports, module));
      });
    }
  }
}

/**
 * The copy that a file is part of, if its library has an integration.
 * @param {string} file
 */
function copyAt(file) {
  const found = findPackage(file);
  const integration = found && known.find(({ library }) => library?.name === found.name);
  return found && integration?.library && copyOf(integration, integration.library, found);
}

/**
 * @param {Integration} integration
 * @param {Library} library
 * @param {import("./packages").Package} found
 */
function copyOf(integration, { name, oldest, newest }, found) {
  let copy = copies.get(found.folder);
  if (copy) return copy;
  copy = new Copy(integration);
  copies.set(found.folder, copy);
  if (off.has(integration.name)) copy.giveUp(`${integration.name} is off`);
  if (!isWithin(found.version, oldest, newest)) {
    copy.giveUp(`${name} ${found.version}; the agent fits ${oldest} to ${newest}`);
  }
  return copy;
}

/**
 * The copy of a library that is not in node_modules. Its version is unknown, so its integration is absent.
 * @param {Integration} integration
 */
function unknownCopy(integration) {
  let copy = copies.get(integration.name);
  if (copy) return copy;
  copy = new Copy(integration);
  copies.set(integration.name, copy);
  copy.giveUp(`${integration.name}, of a version that the agent cannot find`);
  copy.chargeEveryRender();
  return copy;
}

/**
 * The copies whose code has led to `callee`.
 * @param {Function} callee
 */
function copiesCalling(callee) {
  return callers(callee, 10).flatMap((file) => copyAt(file) ?? []);
}

/**
 * The adapter that these functions are part of, unless its integration is absent.
 * @param {Array<{name: string, file: string}>} copiers those that are copying the headers, nearest first
 */
function adapterOf([inner, outer]) {
  const names = `${inner?.name} < ${outer?.name}`;
  const integration = known.find(({ adapter }) => adapter?.copiesHeadersIn.test(names));
  if (!integration?.library) return undefined;
  const copy = copyOf(integration, integration.library, findBundled(inner.file, integration.library.name));
  return copy.absence ? undefined : integration.adapter;
}

/**
 * Charges the render for each absent integration whose library is reading the request's URL. That read is how
 * we learn which framework serves the render.
 * @param {RenderLog} log
 * @param {Function} getter of the URL
 */
function chargeAbsentReaders(log, getter) {
  if (!isAnyAbsent) return;
  for (const copy of copiesCalling(getter)) copy.chargeIfAbsent([log]);
}

/**
 * Turns these integrations off until the process ends. Hooks that have missed something cannot be trusted
 * again.
 * @param {string[]} names
 */
function turnOff(names) {
  for (const name of names.filter((each) => !off.has(each))) {
    off.add(name);
    for (const copy of copies.values()) {
      if (copy.integration.name !== name) continue;
      copy.giveUp(`${name} is off`);
      copy.chargeIfAbsent(charged(undefined)); // they began with its hooks, and end without them
      if (!copy.integration.library) copy.chargeEveryRender();
    }
  }
}

/** @param {string} name of an integration */
const isOff = (name) => off.has(name);

module.exports = { Copy, adapterOf, chargeAbsentReaders, copiesCalling, install, isOff, turnOff };
