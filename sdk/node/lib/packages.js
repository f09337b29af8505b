"use strict";
// Which package a file is part of, and its version.

const { readFileSync } = require("node:fs");
const { fileURLToPath } = require("node:url");

/** @typedef {{folder: string, name: string, version: string}} Package */

const FOLDER = /^.*\/node_modules\/(?:@[^/]+\/)?[^/]+(?=\/)/;

/** @type {Map<string, Package | undefined>} by folder */
const packages = new Map();

/** @param {string} file a path, or the URL of an ES module */
function findPackage(file) {
  const path = file.startsWith("file:") ? fileURLToPath(file) : file;
  const folder = FOLDER.exec(path.replaceAll("\\", "/"))?.[0];
  if (!folder) return undefined;
  if (!packages.has(folder)) packages.set(folder, readPackage(folder));
  return packages.get(folder);
}

/** @param {string} folder */
function readPackage(folder) {
  try {
    const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
    return { folder, name, version: String(version) };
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

module.exports = { findPackage, isWithin };
