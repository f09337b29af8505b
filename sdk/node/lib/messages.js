"use strict";
// The messages of Postgres's protocol. Each is a letter, a length that counts itself, and a body.

const HEAD = 5;

/**
 * Where the message that starts here ends, which may be past the data.
 * @param {Buffer} data
 * @param {number} start
 */
function messageEnd(data, start) {
  return start + (start + HEAD > data.length ? HEAD : Math.max(1 + data.readUInt32BE(start + 1), HEAD));
}

/** Reads the fields of a message in turn. */
class Fields {
  /**
   * @param {Buffer} data
   * @param {number} start of the message
   */
  constructor(data, start) {
    this.data = data;
    this.at = start + HEAD;
  }

  text() {
    const start = this.at;
    this.at = this.data.indexOf(0, start) + 1;
    return this.data.toString("utf8", start, this.at - 1);
  }

  /** Whether this error ends the connection, and not only a statement. */
  isFatal() {
    this.text(); // the severity, in the server's language. Then it comes in English
    return this.text() !== "VERROR";
  }

  count() {
    return this.data.readUInt16BE((this.at += 2) - 2);
  }

  /**
   * Reads the values of a row, or a statement's parameters. Null stands for any that is not wanted.
   * @param {(position: number, start: number, length: number) => boolean} wanted
   */
  values(wanted = () => true) {
    const values = [];
    for (let position = 0, count = this.count(); position < count; position++) {
      const length = this.data.readInt32BE(this.at);
      const start = this.at + 4;
      this.at = start + Math.max(length, 0);
      values.push(
        length >= 0 && wanted(position, start, length) ? this.data.toString("utf8", start, this.at) : null,
      );
    }
    return values;
  }

  /** The rest of a Bind message. A value that is sent in binary is not known. */
  parameters() {
    const formats = Array.from({ length: this.count() }, () => this.count());
    return this.values((position) => !formats[formats.length === 1 ? 0 : position]);
  }
}

module.exports = { Fields, HEAD, messageEnd };
