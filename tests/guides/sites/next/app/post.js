import { Pool } from "pg";

const db = new Pool({ connectionString: process.env.DATABASE_URL });

export default async function Post({ slug }) {
  "use cache";
  const { rows } = await db.query("select title from posts where slug = $1", [slug]);
  return <h1>{rows[0].title}</h1>;
}
