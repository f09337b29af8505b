"use strict";
// Where in the site's code a render did something. Only a render that `unstale doctor` ordered keeps these.

const { readFileSync } = require("node:fs");
const { SourceMap } = require("node:module");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { promiseHooks } = require("node:v8");
const { frames, wrap } = require("./hooks");
const { currentRender, guarded } = require("./renders");

const MAX_CLUES = 500;
const MAX_PROMISES = 20_000;
const MAX_FRAMES = 60;
const AGENT = __dirname + path.sep;
// These only do what their caller asks. A clue skips them and names the caller, which the user can change.
const PLUMBING = new RegExp(
  "/node_modules/(?:pg[^/]*|postgres|knex|kysely|drizzle-orm|[@.]prisma|sequelize|typeorm|tarn|express|next" +
    "|@?react[^/]*|undici|axios|follow-redirects|on-headers|compression|cookie|forwarded|proxy-addr|parseurl|qs)/",
);
// A place in a bundle, for which its source map has no line, would help no one.
const BUNDLE = /\/\.next\//;
// The search stops at a router, since the code above one has only passed the request on.
const ROUTER = /\/node_modules\/(?:router|express\/lib\/router)\//;

/** @type {Map<string, SourceMap | undefined>} by the file that each is of */
const sourceMaps = new Map();

class Clues {
  /** @type {Map<string, [kind: string, name: string, where: string]>} */
  #found = new Map();
  /** @type {WeakMap<object, string>} the place that led to each promise */
  madeAt = new WeakMap();
  #running = ""; // the place that led to the promise whose callback is running

  /**
   * Notes where the site's code is now, unless this kind and name have a place already.
   * @param {string} kind
   * @param {unknown} name
   * @param {string} [where] if it is not the caller's
   */
  note(kind, name = "", where = undefined) {
    const id = `${kind} ${name}`;
    if (this.#found.get(id)?.[2] || this.#found.size >= MAX_CLUES) return;
    this.#found.set(id, [kind, String(name), where ?? this.#here()]);
  }

  /**
   * @param {string} kind
   * @param {string} name
   */
  forget(kind, name) {
    this.#found.delete(`${kind} ${name}`);
  }

  /**
   * Remembers which of the site's lines led to each promise. An ORM runs a statement several promises after
   * the site's call, when that call is no longer on the stack.
   * @param {() => boolean} isOurs whether the caller is part of this render
   * @returns {Function} that stops it
   */
  followPromises(isOurs) {
    let room = MAX_PROMISES;
    return promiseHooks.createHook({
      init: (promise) => {
        if (isOurs() && room-- > 0) this.madeAt.set(promise, this.#here());
      },
      before: (promise) => void (this.#running = this.madeAt.get(promise) ?? ""),
      after: () => void (this.#running = ""),
    });
  }

  #here() {
    return guarded(findPlace) || this.#running;
  }

  toJSON() {
    return [...this.#found.values()];
  }
}

/**
 * Makes the render keep clues. Only this log and this response are wrapped, so other renders pay nothing.
 * @param {import("./log").RenderLog} log
 * @param {import("node:http").ServerResponse} response
 */
function keepClues(log, response) {
  const clues = (log.clues = new Clues());
  /** @type {(owner: object, method: string, note: (...args: any[]) => void) => void} */
  const before = (owner, method, note) =>
    wrap(owner, method, function (original, args) {
      guarded(() => note(...args));
      return original.apply(this, args);
    });

  for (const method of ["refuse", "doubt"]) {
    before(log, method, (reason, detail = "") => clues.note(reason, detail.slice(0, 200)));
  }
  before(log, "add", (query) => clues.note("statement", query.sql));
  const { headers, cookies, parameters } = log.lookups;
  for (const [kind, names] of Object.entries({ header: headers, cookie: cookies, query: parameters })) {
    before(names, "add", (name) => clues.note(kind, name));
    before(names, "addAll", () => clues.note(kind, "*"));
    // That read was only part of a framework's copy. The site's own may follow.
    wrap(names, "takeBack", function (takeBack, [name]) {
      takeBack.call(this, name);
      if (!names.has(name)) clues.forget(kind, name);
    });
  }
  for (const method of ["addHeader", "addUnwatchedHeaders"]) {
    wrap(log.lookups, method, function (add, args) {
      const had = log.lookups.toJSON().address;
      add.apply(this, args);
      if (had || !log.lookups.toJSON().address) return;
      clues.forget("address", ""); // any earlier read has been taken back
      clues.note("address");
    });
  }
  const stop = clues.followPromises(() => currentRender() === log);
  response.once("close", () => stop());
  before(response, "setHeader", (name, value) => {
    const header = String(name).toLowerCase();
    if (header === "cache-control") clues.note(header);
    if (header !== "set-cookie") return;
    for (const cookie of [value].flat()) clues.note(header, String(cookie).split("=")[0].trim());
  });
}

/** As `file:line`, or "" if none of the site's code is running. */
function findPlace() {
  for (const frame of frames(findPlace, MAX_FRAMES)) {
    const name = frame.getFileName() ?? "";
    const running = name.startsWith("file:") ? fileURLToPath(name) : name;
    if (!path.isAbsolute(running) || running.startsWith(AGENT)) continue;
    const { file, line } = inSource(running, frame.getLineNumber() ?? 1, frame.getColumnNumber() ?? 1);
    const slashed = `/${file.replaceAll("\\", "/")}`;
    if (ROUTER.test(slashed)) break;
    if (!PLUMBING.test(slashed) && !BUNDLE.test(slashed)) return `${path.relative(".", file)}:${line}`;
  }
  return "";
}

/**
 * A bundle's place, in the file that it was built from.
 * @param {string} file
 * @param {number} line
 * @param {number} column
 */
function inSource(file, line, column) {
  if (!sourceMaps.has(file)) sourceMaps.set(file, readSourceMap(file));
  const entry = sourceMaps.get(file)?.findEntry(line - 1, column - 1);
  if (!entry || !("originalSource" in entry) || !entry.originalSource) return { file, line };
  // Bundlers name a source by its path from the map, or from the project after a scheme of their own.
  const source = decodeURIComponent(entry.originalSource);
  const inProject = /^(?:webpack|turbopack):\/\/[^/]*\/(?:\[project\]\/)?(.*)/.exec(source)?.[1];
  const found = inProject ? path.resolve(inProject) : path.resolve(path.dirname(file), source);
  return { file: source.startsWith("file:") ? fileURLToPath(source) : found, line: entry.originalLine + 1 };
}

/** @param {string} file */
function readSourceMap(file) {
  if (file.includes("node_modules")) return undefined;
  try {
    return new SourceMap(JSON.parse(readFileSync(`${file}.map`, "utf8")));
  } catch {
    return undefined; // most files have none
  }
}

module.exports = { Clues, keepClues };
