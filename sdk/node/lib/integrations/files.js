"use strict";
// Files that a render reads, lists or tests for, and that may change without a deploy.

const fs = require("node:fs");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { callingFunctions, wrap } = require("../hooks");
const { isInRelease } = require("../release");
const { currentRender, guarded } = require("../renders");
const { isSite } = require("../watching");

const { existsSync } = fs; // without our hook

const READS = ["readFile", "createReadStream", "open", "openAsBlob", "readdir", "opendir", "glob"];
const TESTS = ["exists", "access", "stat", "lstat"];

const SYSTEM = /^\/(?:dev|etc|proc|sys|usr\/lib|usr\/share\/zoneinfo)\//;
const INSTALLED = /\/node_modules(?:\/|$)|\/\.next\/(?:server|static)\//;
// What React Router, SvelteKit, Astro and Nuxt build: files that are named by their content, and pages.
const BUILT =
  /\/(?:build\/client\/assets|_app\/immutable|client\/_astro|public\/_nuxt)\/|\/prerendered\/.*\.html$/;
// Libraries load these once, when they are first used.
const CODE_OR_SETTINGS = /\.(?:prisma|wasm|node|[cm]?js\.map)$|\/\.env(?:\.\w+)?$|\/\.pgpass$/;

const AGENT = path.dirname(__dirname).replaceAll("\\", "/") + "/";
// These read on behalf of their caller.
const HELPER =
  /^$|^node:(?:fs|internal\/fs\/|internal\/util)|\/node_modules\/(?:graceful-fs|fs-extra|universalify)\//;
// Node loads code and source maps, and pg its certificates.
const LOADER = /^node:internal\/(?:modules|source_map)\/|\/node_modules\/pg-connection-string\//;
// Each request passes these on its way to a route, and they look for a file of that name.
const STATIC_FILES = /\/node_modules\/(?:@fastify\/|@koa\/|koa-)?send\//;
const STATIC_FILES_IN_ASTRO = "resolveStaticPath"; // it is bundled, so only the function's name tells

function hookFiles() {
  /** @type {Array<Record<string, unknown>>} */
  const owners = [fs, fs.promises];
  for (const owner of owners) {
    for (const action of [...READS, ...TESTS]) {
      for (const name of [action, `${action}Sync`].filter((each) => each in owner)) {
        wrap(owner, name, function (original, args) {
          const log = currentRender();
          if (log && (log.trial || !log.doubts.file)) guarded(() => noteFile(log, action, args));
          return original.apply(this, args);
        });
      }
    }
  }
}

/**
 * @param {import("../log").RenderLog} log
 * @param {string} action
 * @param {unknown[]} args
 */
function noteFile(log, action, [given, flags]) {
  if (action === "open" && isForWriting(flags)) return;
  const file = fullPath(given);
  if (!file || [SYSTEM, INSTALLED, BUILT, CODE_OR_SETTINGS].some((kind) => kind.test(file))) return;
  const { file: reader, name } = findReader() ?? {};
  if (reader === undefined || !isSite(reader) || LOADER.test(reader)) return;
  if (TESTS.includes(action) && (STATIC_FILES.test(reader) || name === STATIC_FILES_IN_ASTRO)) return;
  // HTML may be content as well. A template is read by a library.
  const isContent = /\.html?$/.test(file) && !reader.includes("/node_modules/");
  // The file's name may hold a token from the request, so the detail names the code instead.
  const detail = `fs.${action} in ${path.basename(reader)}`;
  if (isContent || !isInRelease(file)) log.doubt("file", detail);
  if (log.trial && !existsSync(file)) log.trial.missingFile ||= detail;
}

/** @param {unknown} flags */
function isForWriting(flags) {
  if (typeof flags === "number") return Boolean(flags & fs.constants.O_WRONLY);
  return typeof flags === "string" && !/[r+]/.test(flags);
}

/**
 * @param {unknown} given
 * @returns {string | undefined} nothing for a file that is already open
 */
function fullPath(given) {
  const name = given instanceof URL && given.protocol === "file:" ? fileURLToPath(given) : given;
  if (typeof name !== "string" && !Buffer.isBuffer(name) && !Array.isArray(name)) return undefined;
  return path.resolve(String(name)).replaceAll("\\", "/");
}

/** The function that asked for the read. Undefined if the read is part of formatting a stack trace. */
function findReader() {
  const found = callingFunctions(findReader, 20);
  if (found.length === 0) return undefined;
  return found.find(({ file }) => !file.startsWith(AGENT) && !HELPER.test(file)) ?? { file: "", name: "" };
}

/** @type {import("../integration").Integration} */
const integration = {
  name: "files",
  atStart: hookFiles,
  patches: "What reads, lists or tests for a file in `node:fs`",
  without: { says: "Every page gets the short life", charge: (log, why) => log.doubt("file", why) },
};

module.exports = { integration };
