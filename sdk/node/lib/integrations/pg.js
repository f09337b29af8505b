"use strict";
// Finds out which request each of pg's statements belongs to. Its pool and its clients have queues. A
// statement that waits in one is sent in the context of the request ahead of it, or fails without reaching
// the socket.

const { wrap } = require("../hooks");
const { bind, connectionFailed, currentOwner, currentRender, guarded, isRecording } = require("../renders");

/** @type {import("../renders").Owner} */
let sender;
/** @type {WeakSet<object>} */
const claimed = new WeakSet();

/** The owner of what is being written to a socket at this moment. Only pg's statements have one. */
const currentSender = () => sender;

/** @param {any} pg */
function hookPg({ Client, Pool }) {
  bindPool(Object.getPrototypeOf(Pool.prototype));
  wrap(Client.prototype, "query", query);
  wrap(Client.prototype, "query", watchFailure);
  wrap(Client.prototype, "connect", function (connect, args) {
    const isRepeated = this._connecting || this._connected; // pg refuses that, and the client is fine
    return isRepeated ? connect.apply(this, args) : watchFailure.call(this, connect, args);
  });
  wrap(Object.getPrototypeOf(Pool.prototype), "connect", watchFailure);
  for (const owner of [Client.prototype, Object.getPrototypeOf(Pool.prototype)])
    wrap(owner, "query", noteClue);
}

/**
 * Notes a statement's clue as it is queued. When it is sent, the site's code is no longer on the stack.
 * @this {unknown}
 * @param {Function} query
 * @param {any[]} args
 */
function noteClue(query, args) {
  currentRender()?.clues?.note("statement", args[0]?.text ?? args[0]);
  return query.apply(this, args);
}

/**
 * Wraps a method that answers through a callback or a promise, to see whether its connection fails.
 * @this {unknown}
 * @param {Function} method
 * @param {unknown[]} args
 */
function watchFailure(method, args) {
  if (!isRecording()) return method.apply(this, args);
  const result = method.apply(
    this,
    args.map((arg) => (typeof arg === "function" ? noting(arg) : arg)),
  );
  if (!(result instanceof Promise)) return result;
  return result.catch(
    noting((/** @type {unknown} */ error) => {
      throw error;
    }),
  );
}

/** @param {Function} callback whose first argument is an error, if there was one */
function noting(callback) {
  /** @type {(this: unknown, ...args: any[]) => unknown} */
  return function (...args) {
    // An error with a severity is Postgres's own answer, and the socket shows whose statement it was.
    if (args[0] && !args[0].severity) connectionFailed();
    return callback.apply(this, args);
  };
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
  // If statements are waiting, this call may send one of those instead of ours, so name no owner. Each that
  // waits has its `submit` wrapped below, which names the right one.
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
 * @param {import("../renders").Owner} owner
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

/** @type {import("../integration").Integration} */
const integration = {
  name: "pg",
  library: { name: "pg", oldest: "8.7.1", newest: "8" },
  onLoad: [[/\/pg(-[0-9a-f]+)?\/lib\/index\.js$/, hookPg]],
  patches: "`query` and `connect`, of clients and pools",
  without: {
    says: "A page that is rendered while it runs a statement is not stored",
    charge: (log, why) => log.refuse("unfit-library", why),
  },
};

module.exports = { currentSender, integration };
