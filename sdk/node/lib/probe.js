"use strict";
// Asks a connection what it sees: which database and server, under which search path, from which snapshot.

const { now } = require("./log");

// The same as in the Python hooks. It needs no privilege and reads no table.
const SQL =
  "select current_database()::text, array(select s from unnest(current_schemas(true)) s" +
  " where s !~ '^unstale' or to_regclass(quote_ident(s) || '.canary') is null)::text," +
  " extract(epoch from pg_postmaster_start_time())::text, pg_is_in_recovery()," +
  " current_setting('transaction_isolation') in ('repeatable read', 'serializable')," +
  " txid_current_if_assigned() is not null, extract(epoch from clock_timestamp())::float8";

const PROBE_MESSAGE = Buffer.from(`Q\0\0\0\0${SQL}\0`);
PROBE_MESSAGE.writeUInt32BE(PROBE_MESSAGE.length - 1, 1);

const FRESH_SECONDS = 1; // a pooler may lead the connection to another server

class Probe {
  asked = now();
  failed = false;
  skew = 0;
  /** @type {Array<string | null> | undefined} */
  #row;
  #transactionBegan = Infinity;

  get isFresh() {
    return !this.failed && Math.abs(now() - this.asked) < FRESH_SECONDS;
  }

  /**
   * @param {Array<string | null>} row
   * @param {number} transactionBegan Infinity outside one
   */
  answer(row, transactionBegan) {
    const clock = Number(row[6]);
    this.skew = clock - Math.min(Math.max(clock, this.asked), now());
    this.#row = row;
    this.#transactionBegan = transactionBegan;
  }

  /**
   * What the connection saw, for a render's log. Undefined if the probe has no answer yet: the statement
   * behind it has none either, so the render has not used it.
   * @param {{began: number}} render
   */
  viewFor({ began }) {
    if (!this.#row) return undefined;
    const [database, search_path, started, replica, keepsSnapshot, hasWritten] = this.#row;
    return {
      source: { database, search_path, started },
      replica: replica === "t",
      keeps_snapshot: keepsSnapshot === "t",
      has_written: hasWritten === "t",
      head_start: Math.max(began - this.#transactionBegan, 0),
      skew: this.skew,
    };
  }
}

/**
 * Puts probes among what a driver sends, and holds back what follows each until it is answered. A pooler
 * may take that answer for the end of a transaction, and would lose a statement that was half sent.
 */
class Outbox {
  /** @type {Buffer[] | undefined} what is held back, if a probe is out */
  #waiting;
  #send;

  /** @param {(data: Buffer) => void} send */
  constructor(send) {
    this.#send = send;
  }

  /**
   * @param {Buffer} data
   * @param {number[]} probesAt places in it
   * @returns {Buffer} what may go now
   */
  put(data, probesAt) {
    if (!this.#waiting && !probesAt.length) return data;
    const own = Buffer.from(data); // the driver may use its buffer again
    const parts = probesAt.flatMap((at, index) => [PROBE_MESSAGE, own.subarray(at, probesAt[index + 1])]);
    parts.unshift(own.subarray(0, probesAt[0]));
    if (!this.#waiting) return this.#take(parts);
    this.#waiting.push(...parts);
    return Buffer.alloc(0);
  }

  /** The probe has been answered. */
  resume() {
    this.#send(this.#take(this.#waiting ?? []));
  }

  /** @param {Buffer[]} parts */
  #take(parts) {
    const afterProbe = parts.indexOf(PROBE_MESSAGE) + 1;
    this.#waiting = afterProbe ? parts.splice(afterProbe) : undefined;
    return Buffer.concat(parts);
  }
}

module.exports = { Outbox, Probe };
