"use strict";
// The times in a row. The site may compare any of them with the present.

const TIME = /(2\d{3}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+-]\d\d(?::?\d\d)?)?)?/g;
const MAX_TIME_LENGTH = 35;
const DAY = 86_400_000;
const [TWO, DASH] = Buffer.from("2-");
// An array, a range, a whole row and JSON each start with one of these.
const OPENINGS = [...Buffer.from('{[("')];

/**
 * A quick test that spares us from decoding most values.
 * @param {Buffer} data
 * @param {number} start of the value
 * @param {number} length
 */
function mayHoldTimes(data, start, length) {
  if (OPENINGS.includes(data[start])) return true;
  return length <= MAX_TIME_LENGTH && data[start] === TWO && data[start + 4] === DASH;
}

/**
 * The moments at which this value's times stop being in the future, in milliseconds since 1970.
 * @param {string} value
 * @returns {Generator<number>}
 */
function* moments(value) {
  for (const [, day, time, zone] of value.matchAll(TIME)) {
    // With no zone, the site may mean its own, or UTC.
    const zones = zone ? [zone.length === 3 ? `${zone}:00` : zone] : ["", "Z"];
    for (const each of zones) {
      const start = Date.parse(`${day}T${time ?? "00:00:00"}${each}`);
      yield start;
      if (!time) yield start + DAY; // a day counts from its start, or until its end
    }
  }
}

module.exports = { mayHoldTimes, moments };
