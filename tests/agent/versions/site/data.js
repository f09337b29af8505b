import pg from "pg";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });

export async function read(table, id) {
  const { rows } = await pool.query(`select text from ${table} where id = $1`, [id]);
  return rows[0].text;
}
