"use strict";
// Which package a file is part of, and its version.

const { readFileSync } = require("node:fs");
const { dirname, join } = require("node:path");
const { fileURLToPath } = require("node:url");

/** @typedef {{folder: string, name: string, version: string}} Package */

const FOLDER = /^.*\/node_modules\/(?:@[^/]+\/)?[^/]+(?=\/)/;

/** @type {Map<string, Package | undefined>} by folder */
const packages = new Map();
/** @type {Map<string, Package>} by its name, and the bundle that it is in */
const bundled = new Map();

/** @param {string} file a path, or the URL of an ES module */
const pathOf = (file) => (file.startsWith("file:") ? fileURLToPath(file) : file);

/** @param {string} file */
function findPackage(file) {
  const folder = FOLDER.exec(pathOf(file).replaceAll("\\", "/"))?.[0];
  if (!folder) return undefined;
  if (!packages.has(folder)) packages.set(folder, readPackage(folder));
  return packages.get(folder);
}

/**
 * The package of this name whose code is in the file, which may be a bundle.
 * @param {string} file
 * @param {string} name
 */
function findBundled(file, name) {
  const key = `${name} ${file}`;
  const found = bundled.get(key) ?? findAbove(dirname(pathOf(file)), name);
  bundled.set(key, found);
  return found;
}

/**
 * Finds the version of a bundled package, which the bundle does not state. It is that of the nearest
 * installed copy. A deploy often leaves that out, and then it is the least that package.json asks for.
 * @param {string} folder
 * @param {string} name
 * @returns {Package}
 */
function findAbove(folder, name) {
  const installed = readPackage(join(folder, "node_modules", name).replaceAll("\\", "/"));
  if (installed) return installed;
  const site = readManifest(folder);
  const wanted = /^[~^]?(\d+\.\d+\.\d+)$/.exec(site?.dependencies?.[name] ?? site?.devDependencies?.[name]);
  if (wanted) return { folder: join(folder, name), name, version: wanted[1] };
  if (dirname(folder) !== folder) return findAbove(dirname(folder), name);
  return { folder: name, name, version: "is in no package.json" };
}

/** @param {string} folder */
function readPackage(folder) {
  const manifest = readManifest(folder);
  return manifest && { folder, name: manifest.name, version: String(manifest.version) };
}

/** @param {string} folder */
function readManifest(folder) {
  try {
    return JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  } catch {
    return undefined;
  }
}

/**
 * Only the parts that a limit has are compared, so a newest of "16" takes in 16.5.3.
 * @param {string} version
 * @param {string} oldest
 * @param {string} newest
 */
function isWithin(version, oldest, newest) {
  return compare(version, oldest) >= 0 && compare(version, newest) <= 0;
}

/**
 * @param {string} version
 * @param {string} limit
 */
function compare(version, limit) {
  const parts = version.split(".");
  for (const [at, part] of limit.split(".").entries()) {
    const difference = parseInt(parts[at]) - Number(part);
    if (difference !== 0) return difference;
  }
  return 0;
}

module.exports = { findBundled, findPackage, isWithin };
