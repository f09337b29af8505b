"use strict";
// Which deploy of the site this is. It is part of each page's key, so it must be equal on every host.

const { createHash } = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");

const COMMIT_VARIABLES = [
  "HEROKU_BUILD_COMMIT",
  "HEROKU_SLUG_COMMIT",
  "RENDER_GIT_COMMIT",
  "RAILWAY_GIT_COMMIT_SHA",
  "VERCEL_GIT_COMMIT_SHA",
  "KOYEB_GIT_SHA",
  "SOURCE_COMMIT",
  "GIT_REV",
];
const SOURCE =
  /\.(?:[cm]?[jt]sx?|vue|svelte|astro|html?|ejs|pug|hbs|handlebars|njk|liquid|mustache)$|^package(?:-lock)?\.json$|^(?:yarn\.lock|pnpm-lock\.yaml)$|manifest.*\.json$/;
const DATA = /^(?:\.(?!output$).*|node_modules|media|uploads?|logs?|tmp|cache|var|coverage)$/;
const MAX_ENTRIES = 50_000;
const MAX_BYTES = 200_000_000;

/** @type {string[]} */
let folders = [];
let code = "";
let release = "";

/** @param {string} text */
const digest = (text) => createHash("sha256").update(text).digest("base64url").slice(0, 12);

/** Call it first as the site starts, while the files are those that it has loaded. */
function findRelease() {
  if (!code) folders = findFolders();
  const commits = COMMIT_VARIABLES.map((name) => process.env[name] ?? "");
  code ||=
    process.env.UNSTALE_RELEASE ||
    commits.find((commit) => /^[0-9a-f]{7,64}$/.test(commit))?.slice(0, 12) ||
    digestFiles();
  return (release ||= code);
}

/**
 * Adds a build's id to the release, since two builds of the same code may name their scripts differently.
 * @template T
 * @param {T} id
 */
function noteBuild(id) {
  findRelease();
  if (!process.env.UNSTALE_RELEASE) release = digest(`${code} ${id}`);
  return id;
}

/** The working folder. If the main script is elsewhere, as under a service manager, then its folder too. */
function findFolders() {
  const working = attempt(process.cwd) ?? "/";
  const main = path.dirname(attempt(() => require.resolve(process.argv[1])) ?? "/");
  const isRoot = (/** @type {string} */ folder) => folder === path.dirname(folder);
  const found = isRoot(working) ? [] : [working];
  if (!isRoot(main) && (isRoot(working) || path.relative(working, main).startsWith(".."))) found.push(main);
  return found;
}

/**
 * Whether the file is of those that change only with a deploy.
 * @param {string} file
 */
function isInRelease(file) {
  if (!SOURCE.test(path.basename(file))) return false;
  return folders.some((folder) => {
    const between = path.relative(folder, path.dirname(file)).split(path.sep);
    return !between.some((name) => DATA.test(name)); // that takes in "..", for a file outside the folder
  });
}

function digestFiles() {
  const hash = createHash("sha256");
  let entries = 0;
  let bytes = 0;

  /** @type {(root: string, folder: string) => void} */
  const walk = (root, folder) => {
    const found = attempt(() => fs.readdirSync(path.join(root, folder), { withFileTypes: true })) ?? [];
    for (const entry of found.sort((a, b) => (a.name < b.name ? -1 : 1))) {
      if (++entries > MAX_ENTRIES || bytes > MAX_BYTES) return;
      const name = `${folder}/${entry.name}`;
      if (entry.isDirectory() && !DATA.test(entry.name)) walk(root, name);
      if (entry.isFile() && SOURCE.test(entry.name)) {
        const content = attempt(() => fs.readFileSync(path.join(root, name))) ?? Buffer.alloc(0);
        hash.update(`${name} ${content.length}\n`).update(content);
        bytes += content.length;
      }
    }
  };

  for (const folder of folders) walk(folder, "");
  return digest(hash.digest("hex"));
}

/**
 * The result of `read`, or undefined if it throws. What cannot be read is no part of the site.
 * @template T
 * @param {() => T} read
 */
function attempt(read) {
  try {
    return read();
  } catch {
    return undefined;
  }
}

module.exports = { findRelease, isInRelease, noteBuild };
