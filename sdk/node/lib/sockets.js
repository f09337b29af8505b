"use strict";
// Tells from the first bytes written to a socket what is at its other end. No bundler can hide those.

const { errorMonitor } = require("node:events");
const net = require("node:net");
const { copiesCalling } = require("./integration");
const { isPostgresJs } = require("./integrations/postgres-js");
const { PostgresTap } = require("./postgres");
const { charged, connectionFailed, currentRender, guarded, isRecording, runFor } = require("./renders");

const KIND = Symbol("unstale.socket");
const PROTOCOL_3 = 3;
const BEFORE_STARTUP = 1234; // a request for TLS, or to cancel a statement
const { write } = net.Socket.prototype;
const HTTP = /^[A-Z]+ \S+ HTTP\/1\.\d\r\n/;

/** @typedef {net.Socket & {[KIND]?: PostgresTap | "other", server?: unknown}} Socket */

function hookSockets() {
  /** @type {(this: Socket, data: any, ...rest: any[]) => boolean} */
  net.Socket.prototype.write = function (data, ...rest) {
    let kind = this[KIND];
    if (kind === undefined) {
      kind = guarded(() => identify(this, data));
      Object.defineProperty(this, KIND, { value: kind, configurable: true });
    } else if (kind !== "other") {
      data = kind.outgoing(data);
    }
    const trial = kind instanceof PostgresTap && currentRender()?.trial;
    if (trial) trial.wroteToPostgres = true;
    return write.call(this, data, ...rest);
  };
}

/**
 * @param {Socket} socket
 * @param {string | Buffer} first
 * @returns {PostgresTap | "other" | undefined} nothing, if the next write will tell
 */
function identify(socket, first) {
  if (socket.server) return "other"; // a visitor's
  if (Buffer.isBuffer(first) && first.length >= 8 && first.readUInt32BE(0) === first.length) {
    if (first.readUInt16BE(4) === BEFORE_STARTUP) return undefined;
    if (first.readUInt16BE(4) === PROTOCOL_3 && first.includes("\0user\0", 7)) {
      return tapPostgres(socket, first);
    }
  }
  // An HTTP request is seen with its owner, in services.js. Of other protocols, only an answer counts.
  const text = first.slice(0, 16_384).toString();
  if (!HTTP.test(text) || /^upgrade:/im.test(text)) {
    onData(socket, (chunk, deliver) => {
      for (const log of isRecording() ? charged(undefined) : []) {
        log.doubt(
          "service",
          socket.remotePort ? `${socket.remoteAddress}:${socket.remotePort}` : "a local socket",
        );
      }
      deliver(chunk);
    });
  }
  return "other";
}

/**
 * @param {Socket} socket
 * @param {Buffer} startup its first message
 */
function tapPostgres(socket, startup) {
  const drivers = guarded(() => copiesCalling(identify)) ?? [];
  const send = (/** @type {Buffer} */ data) => socket.writable && write.call(socket, data);
  const tap = new PostgresTap(send, drivers, isPostgresJs(startup, drivers));
  onData(socket, (chunk, deliver) => (socket[KIND] === tap ? tap.incoming(chunk, deliver) : deliver(chunk)));
  // An error comes before "close", and the site may have answered by then.
  /** @type {NodeJS.EventEmitter} */ (socket).once(errorMonitor, connectionFailed);
  socket.once("close", () => {
    tap.closed();
    delete socket[KIND]; // it may be connected again
  });
  return tap;
}

/**
 * @param {Socket} socket
 * @param {(chunk: Buffer, deliver: (data: Buffer) => void) => void} filter
 */
function onData(socket, filter) {
  // Data is delivered with no owner, or a driver's callbacks would run for whoever opened the connection.
  const { push } = socket;
  socket.push = (chunk, encoding) =>
    runFor(undefined, () => {
      if (!chunk) return push.call(socket, chunk, encoding);
      let wantsMore = true;
      filter(chunk, (data) => (wantsMore = push.call(socket, data, encoding)));
      return wantsMore;
    });

  // With the option `onread`, data arrives in the driver's own buffer, and goes round `push`.
  const slot = Object.getOwnPropertySymbols(socket).find(({ description }) => description === "kBufferCb");
  const onread = slot && Reflect.get(socket, slot);
  if (!slot || !onread) return;
  Reflect.set(socket, slot, (/** @type {number} */ length, /** @type {Uint8Array} */ buffer) => {
    let wantsMore = true;
    filter(Buffer.from(buffer.buffer, buffer.byteOffset, length), (data) => {
      for (let at = 0; at < data.length; at += buffer.length) {
        const copied = data.copy(buffer, 0, at);
        if (runFor(undefined, () => onread.call(socket, copied, buffer)) === false) wantsMore = false;
      }
    });
    return wantsMore;
  });
}

module.exports = { hookSockets };
