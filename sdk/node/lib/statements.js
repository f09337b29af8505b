"use strict";
// The little that the agent has to know of a statement's text and values. The proxy reads the SQL.

const SELECT = /\bselect\b|(?:^|[;(\n]|\*\/)\s{0,200}table\b/i;
const WRITE = /(?:^|[;()\n]|\*\/)\s{0,200}(?:insert|update|delete|merge|truncate)\b/i;
const PREPARES_TRANSACTION = /(?:^(?:\s*--.*\n)*|;|\*\/)\s{0,200}(?:set|begin|start|lock)\b/i;
const ONLY_SELECT = /^[\s(]*(?:select|with)\b[^;]*;?\s{0,200}$/i;
// What postgres.js asks of each new connection.
const DRIVERS_OWN = new RegExp(
  [
    /^\s*select b\.oid, b\.typarray\s+from pg_catalog\.pg_type /,
    /^select (?:oid::int, typelem::int as element|t\.oid::int, t\.typarray::int as array), /,
    /^\s*show transaction_read_only;\s+select pg_catalog\.pg_is_in_recovery\(\)\s*$/,
  ]
    .map(({ source }) => source)
    .join("|"),
);
// Prisma merges several requests' lookups into one statement. We recognize its statements by their style.
const PRISMA = /^SELECT .* FROM "[^"]+"\."/s;
const ARRAY_PARAMETER = /\b(?:any|all) ?\( ?\$(\d+)(?:::[\w ]+\[\])? ?\)/gi;
const SIMPLE_ARRAY = /^\{(?:"[^"\\]*"|[\w.-]+)(?:,(?:"[^"\\]*"|[\w.-]+))*\}$/;
const TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d:\d\d(?:\.\d+)?)(Z|[+-]\d\d(?::\d\d)?)?)?$/;

class Statement {
  /** @param {string} sql */
  constructor(sql) {
    this.sql = sql;
    this.isDriversOwn = DRIVERS_OWN.test(sql);
    this.reads = !this.isDriversOwn && SELECT.test(sql);
    this.writes = WRITE.test(sql);
    /** It leaves the connection's settings and its transaction as they were. */
    this.isPlain = !this.writes && ONLY_SELECT.test(sql) && !/set_config/i.test(sql);
    /**
     * It may set the isolation level, which Postgres allows only before any query, so no probe can go first.
     */
    this.mustComeFirst = !this.isPlain && PREPARES_TRANSACTION.test(sql);
    this.isShared = PRISMA.test(sql);
  }

  /**
   * Its values as the log has them.
   * @param {Array<string | null>} values
   */
  describe(values) {
    const arrays = [...this.sql.matchAll(ARRAY_PARAMETER)].map((found) => Number(found[1]) - 1);
    return values.map((value, position) => {
      if (value === null || !arrays.includes(position)) return describe(value);
      return value.length < 20_000 && SIMPLE_ARRAY.test(value) ? elements(value).map(describe) : null;
    });
  }
}

/** @param {string} array */
function elements(array) {
  return [...array.matchAll(/"([^"]*)"|[\w.-]+/g)].map(
    ([bare, quoted]) => quoted ?? (bare.toLowerCase() === "null" ? null : bare),
  );
}

/** @param {string | null} value */
function describe(value) {
  return value !== null && TIME.exec(value)?.[2] ? { time: value } : value;
}

module.exports = { Statement };
