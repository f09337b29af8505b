"use strict";
// Whose statement pg is sending. Its pool and its clients have queues, and whatever waits in one is
// started by whoever was ahead of it.

const { onLoad, wrap } = require("./hooks");
const { bind, currentOwner, guarded, isRecording } = require("./renders");

/** @type {import("./renders").Owner} */
let sender;
/** @type {WeakSet<object>} */
const claimed = new WeakSet();

/** The owner of what is being written to a socket at this moment. Only pg's statements have one. */
const currentSender = () => sender;

function hookPg() {
  onLoad("pg", /\/pg(-[0-9a-f]+)?\/lib\/index\.js$/, ({ Client, Pool }) => {
    bindPool(Object.getPrototypeOf(Pool.prototype));
    wrap(Client.prototype, "query", query);
  });
}

/** @param {object} pool */
function bindPool(pool) {
  wrap(pool, "connect", function (connect, args) {
    return connect.apply(this, bindCallbacks(args));
  });
}

/** @param {unknown[]} args */
function bindCallbacks(args) {
  return isRecording() ? args.map((arg) => (typeof arg === "function" ? bind(arg) : arg)) : args;
}

/**
 * @this {any}
 * @param {Function} original
 * @param {unknown[]} args
 */
function query(original, args) {
  const queue = this._queryQueue ?? this.queryQueue;
  if (!Array.isArray(queue)) return original.apply(this, args);
  // With others waiting, this call may send theirs. Those that we have claimed then name their own owners.
  const owner = currentOwner();
  const result = sendFor(queue.length ? undefined : owner, () => original.apply(this, bindCallbacks(args)));
  const waiting = queue.at(-1);
  if (waiting && !claimed.has(waiting)) {
    claimed.add(waiting);
    guarded(() =>
      wrap(waiting, "submit", function (submit, args) {
        return sendFor(owner, () => submit.apply(this, args));
      }),
    );
  }
  return result;
}

/**
 * @param {import("./renders").Owner} owner
 * @param {() => unknown} send
 */
function sendFor(owner, send) {
  const before = sender;
  sender = owner;
  try {
    return send();
  } finally {
    sender = before;
  }
}

module.exports = { currentSender, hookPg };
