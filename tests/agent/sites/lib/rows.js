import pg from "pg";

const connectionString = process.env.DATABASE_URL;

/** The build has no database, so a page that shows "built" is the build's own copy. */
export async function read(table, id) {
  if (process.env.NEXT_PHASE === "phase-production-build") return "built";
  globalThis.pool ??= new pg.Pool({ connectionString, max: 30 });
  const { rows } = await globalThis.pool.query(`select text from ${table} where id = $1`, [id]);
  if (rows[0]?.text === "broken") throw new Error("The row is broken");
  return rows[0]?.text;
}
