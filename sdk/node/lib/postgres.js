"use strict";
// Follows one connection to Postgres, whatever its driver.
//
// It changes two things. It sends a probe ahead of a render's read, and it takes the probe's answer out of
// what the driver receives. Postgres answers in order, and ends each batch with ReadyForQuery, so a queue
// of batches says whose answer is arriving.

const { now } = require("./log");
const { Fields, HEAD, messageEnd } = require("./messages");
const { currentSender } = require("./integrations/pg");
const { Outbox, Probe } = require("./probe");
const { charged, connectionFailed, guarded, isRecording } = require("./renders");
const { Statement } = require("./statements");
const { mayHoldTimes, moments } = require("./times");
const { Unclaimed } = require("./unclaimed");

const NOTHING = Buffer.alloc(0);
const MIN_SERVER_VERSION = 10;
const [COPY_DATA] = Buffer.from("d");

/** What the driver sends up to a Sync, or in one simple Query. */
class Batch {
  sent = now();
  /** @type {import("./log").Query[]} */
  writes = [];
  isSimple = false;
  rolledBack = false;
  /** @type {number | undefined} where it starts in the driver's data, while a probe can still go there */
  start;
  /** @type {Unclaimed | undefined} its statements, if postgres.js sent it during a render */
  unclaimed;

  /**
   * @param {import("./log").RenderLog[]} renders those that are charged with it
   * @param {Probe} [probe] if it is ours
   */
  constructor(renders, probe) {
    this.renders = renders;
    this.probe = probe;
  }

  /**
   * @param {string} reason
   * @param {string} detail
   */
  refuse(reason, detail) {
    for (const log of this.renders) log.refuse(reason, detail);
  }
}

class PostgresTap {
  /** Those that are not yet answered. The first is the start of the connection. */
  #batches = [new Batch([])];
  /** @type {Batch | undefined} the one that the driver is still writing */
  #open;
  /** @type {Map<string, string | Statement>} by name. A text is examined when a render first needs it */
  #prepared = new Map();
  /** @type {Probe | undefined} the latest, unless a statement may have changed its answer since */
  #probe;
  /** @type {import("./log").Query[]} those of the open transaction */
  #writes = [];
  #transactionBegan = Infinity;
  // False for other servers that speak its protocol, where the probe would abort a transaction.
  #isPostgres = true;
  #isHeard = false; // we have seen an answer, so we will be able to take out the probe's
  #isLost = false;
  /** @type {Buffer[]} the start of a message whose end has not arrived */
  #held = [];
  #missing = 0;
  #unwritten = 0; // bytes of a COPY's data, which a driver may write apart from their head
  #hasSettled = false; // postgres.js has read the answer to a render's statement
  #outbox;
  #drivers;
  #isPostgresJs;

  /**
   * @param {(data: Buffer) => void} send
   * @param {import("./integration").Copy[]} drivers the libraries that opened it, if they are not bundled
   * @param {boolean} isPostgresJs
   */
  constructor(send, drivers, isPostgresJs) {
    this.#isPostgresJs = isPostgresJs;
    this.#drivers = drivers;
    this.#outbox = new Outbox(send);
  }

  /**
   * @param {Buffer} data what the driver writes
   * @returns {Buffer} what is to be sent now
   */
  outgoing(data) {
    /** @type {number[]} */
    const probesAt = [];
    const followed =
      !this.#isLost &&
      guarded(() => {
        let start = this.#unwritten;
        for (let end; start < data.length; start = end) {
          end = messageEnd(data, start);
          if ((data[start] === COPY_DATA ? start + HEAD : end) > data.length) return false;
          this.#send(data, start, end, probesAt);
        }
        this.#unwritten = start - data.length;
        return true;
      });
    if (this.#open) this.#open.start = undefined;
    if (!followed) {
      this.#isLost = true;
      for (const log of charged(undefined)) log.refuse("hook-failed", "a connection to Postgres");
    }
    return this.#outbox.put(data, probesAt);
  }

  /**
   * @param {Buffer} chunk what has arrived
   * @param {(messages: Buffer) => void} deliver gets those for the driver, whole and one batch at a time
   */
  incoming(chunk, deliver) {
    if (this.#missing > chunk.length) {
      this.#held.push(Buffer.from(chunk)); // a copy, since the socket may use its buffer again
      this.#missing -= chunk.length;
      return deliver(NOTHING);
    }
    const data = this.#held.length ? Buffer.concat([...this.#held, chunk]) : chunk;
    let undelivered = 0;
    let start = 0;
    let end;
    for (; (end = messageEnd(data, start)) <= data.length; start = end) {
      const batch = this.#batches[0];
      if (!this.#receive(data, start)) {
        if (start > undelivered) deliver(data.subarray(undelivered, start));
        undelivered = end;
      } else if (batch !== this.#batches[0]) {
        const messages = data.subarray(undelivered, end);
        undelivered = end;
        this.#deliverEnd(batch, () => deliver(messages));
      }
    }
    this.#held = start < data.length ? [Buffer.from(data.subarray(start))] : [];
    this.#missing = start < data.length ? end - data.length : 0;
    if (start > undelivered || undelivered === 0) deliver(data.subarray(undelivered, start));
  }

  /**
   * @param {Batch} batch whose answer has ended
   * @param {() => void} read
   */
  #deliverEnd({ unclaimed }, read) {
    if (!unclaimed) return read();
    const isFirst = !this.#hasSettled;
    this.#hasSettled = true;
    unclaimed.settle(read, isFirst);
  }

  closed() {
    if (this.#batches.length) connectionFailed();
  }

  /**
   * @param {Buffer} data
   * @param {number} start
   * @param {number} end
   * @param {number[]} probesAt gains the place of a probe, if one is needed
   */
  #send(data, start, end, probesAt) {
    const type = String.fromCharCode(data[start]);
    if (!"PBQDECHSF".includes(type)) return; // a password, the data of a COPY, or the goodbye
    const fields = new Fields(data, start);
    const name = this.#follow(type, fields);
    const isWanted = this.#open ? this.#open.renders.length > 0 : isRecording();
    const statement = isWanted && name !== undefined ? this.#statement(name) : undefined;

    // A render that begins in the middle of a batch has no part in it.
    if (!this.#open) {
      this.#open = new Batch(isWanted ? charged(statement?.isShared ? undefined : currentSender()) : []);
      this.#open.start = start;
      this.#batches.push(this.#open);
      for (const driver of this.#drivers) driver.chargeIfAbsent(this.#open.renders);
    }
    const batch = this.#open;
    if (type === "B" && name === "") batch.start = undefined; // a probe would replace the unnamed statement
    if (statement?.reads && batch.renders.length) this.#check(batch, statement, probesAt);

    if (type === "B" || type === "Q") {
      batch.start = undefined;
      if (!statement?.isPlain) this.#probe = undefined;
      if (!statement) batch.refuse("untracked-sql", "a statement that was prepared in SQL");
      else if (batch.renders.length && !statement.isDriversOwn) {
        this.#record(batch, statement, type === "B" ? fields : undefined, end - start);
      }
    }
    if ("SQF".includes(type)) {
      batch.isSimple = type === "Q";
      this.#open = undefined;
    }
  }

  /**
   * Keeps up with the prepared statements.
   * @param {string} type
   * @param {Fields} fields
   * @returns {string | undefined} the name of the one that this message is about
   */
  #follow(type, fields) {
    if (type === "P" || type === "Q") {
      const name = type === "P" ? fields.text() : ""; // a Query replaces the unnamed statement
      this.#prepared.set(name, fields.text());
      return name;
    }
    if (type === "B") {
      fields.text(); // the portal
      return fields.text();
    }
    const closed = type === "C" ? fields.text() : "";
    if (closed.startsWith("S")) this.#prepared.delete(closed.slice(1));
    return undefined;
  }

  /** @param {string} name */
  #statement(name) {
    let found = this.#prepared.get(name);
    if (typeof found === "string") this.#prepared.set(name, (found = new Statement(found)));
    return found;
  }

  /**
   * Gives the batch's renders a probe of this connection, and sends a new one if the last is too old.
   * @param {Batch} batch
   * @param {Statement} statement
   * @param {number[]} probesAt
   */
  #check(batch, statement, probesAt) {
    if (!this.#isPostgres) {
      batch.refuse("other-database", "it is another kind of server");
    } else if (!this.#isHeard) {
      batch.refuse("unhooked-driver", "it reads its socket in a way of its own");
    } else if (statement.mustComeFirst) {
      batch.refuse("untracked-sql", "a read in one string with SET, BEGIN or LOCK");
    } else {
      if (!this.#probe?.isFresh && batch.start !== undefined) {
        this.#batches.splice(-1, 0, new Batch([], (this.#probe = new Probe())));
        probesAt.push(batch.start);
      }
      const probe = this.#probe;
      if (probe) for (const log of batch.renders) log.probes.add(probe);
      else batch.refuse("untracked-sql", "a read in one batch with another kind of statement");
    }
  }

  /**
   * @param {Batch} batch
   * @param {Statement} statement
   * @param {Fields | undefined} bind
   * @param {number} bytes
   */
  #record(batch, statement, bind, bytes) {
    /** @type {import("./log").Query} */
    const query = { sql: statement.sql, at: now() };
    // What is written may be a secret, and no tag needs it.
    const hasValues = bind && statement.reads && !statement.writes;
    if (hasValues) query.arguments = statement.describe(bind.parameters());
    if (statement.writes) {
      query.uncommitted = true;
      batch.writes.push(query);
    }
    const size = statement.sql.length + (hasValues ? bytes : 0);
    if (this.#isPostgresJs) {
      batch.unclaimed ??= new Unclaimed(batch.renders);
      batch.unclaimed.add({ query, bytes: size }, statement.isPlain);
    } else {
      for (const log of batch.renders) log.add(query, size);
    }
  }

  /**
   * @param {Buffer} data
   * @param {number} start
   * @returns {boolean} whether the message is for the driver
   */
  #receive(data, start) {
    const type = String.fromCharCode(data[start]);
    const batch = this.#batches[0];
    if (type === "S") guarded(() => this.#noteSetting(new Fields(data, start)));
    if (type === "E" && guarded(() => new Fields(data, start).isFatal())) connectionFailed();
    if (!batch || type === "S" || type === "N" || type === "A") return true; // these come at any time
    const { probe } = batch;
    batch.unclaimed?.charge();
    if (type === "Z") this.#finish(batch, data[start + 5] === "I".charCodeAt(0));
    else if (probe) return guarded(() => this.#answer(probe, type, new Fields(data, start))) ?? false;
    else if (type === "G" || type === "W")
      this.#isLost ||= !batch.isSimple; // a COPY swallows the Sync
    else if (type === "E" || batch.renders.length || this.#writes.length) {
      guarded(() => this.#noteResult(batch, type, new Fields(data, start)));
    }
    return !probe;
  }

  /** @param {Fields} fields */
  #noteSetting(fields) {
    const [name, value] = [fields.text(), fields.text()];
    if (name === "crdb_version" || (name === "server_version" && parseInt(value) < MIN_SERVER_VERSION)) {
      this.#isPostgres = false;
    }
  }

  /**
   * @param {Probe} probe
   * @param {string} type
   * @param {Fields} fields
   * @returns {boolean} whether it is the end of the connection, which the driver has to hear of
   */
  #answer(probe, type, fields) {
    if (type === "D") probe.answer(fields.values(), this.#transactionBegan);
    if (type !== "E") return false;
    probe.failed = true;
    return fields.isFatal();
  }

  /**
   * @param {Batch} batch
   * @param {string} type
   * @param {Fields} fields
   */
  #noteResult(batch, type, fields) {
    if (type === "E") batch.refuse("error", "a statement failed"); // the site may put an apology in a 200
    batch.rolledBack ||= type === "E" || (type === "C" && fields.text() === "ROLLBACK");
    if (type !== "D" || !batch.renders.length) return;
    const times = fields.values((_, start, length) => mayHoldTimes(fields.data, start, length));
    for (const time of times) {
      for (const moment of time === null ? [] : moments(time)) {
        // Allow for the server's clock, or the result of `select now()` could seem to lie ahead.
        if (!(moment / 1000 > now() + Math.max(this.#probe?.skew ?? 0, 0) + 0.001)) continue;
        for (const log of batch.renders) log.expires = Math.min(log.expires, moment / 1000);
      }
    }
  }

  /**
   * Ends a batch, and marks the writes that it has committed. The others stay uncommitted: a write that is
   * rolled back fires no trigger, yet the page may show it.
   * @param {Batch} batch
   * @param {boolean} isIdle the connection is now outside a transaction
   */
  #finish(batch, isIdle) {
    this.#batches.shift();
    this.#isHeard = true;
    if (batch.probe) this.#outbox.resume();
    if (batch.rolledBack) this.#writes = [];
    else for (const write of batch.writes) this.#writes.push(write);
    if (isIdle) for (const write of this.#writes.splice(0)) write.uncommitted = false;
    this.#transactionBegan = isIdle ? Infinity : Math.min(this.#transactionBegan, batch.sent);
  }
}

module.exports = { PostgresTap };
