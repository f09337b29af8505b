// The blog's queries, through the driver that DRIVER names.
import { PrismaPg } from "@prisma/adapter-pg";
import { PrismaClient } from "@prisma/client";
import pg from "pg";
import postgres from "postgres";

const connectionString = process.env.DATABASE_URL;

function withSql(run) {
  return {
    post: async (slug) => (await run("select id, title, author_id from posts where slug = $1", [slug]))[0],
    latest: () =>
      run("select slug, title from posts where published_at <= $1 order by published_at desc limit 10", [
        new Date(),
      ]),
    author: async (id) => (await run("select name from authors where id = $1", [id]))[0],
    comments: (id) => run("select id, body from comments where post_id = $1 order by id", [id]),
  };
}

const drivers = {
  pg() {
    const pool = new pg.Pool({ connectionString });
    return withSql(async (text, values) => (await pool.query(text, values)).rows);
  },
  postgres() {
    const sql = postgres(connectionString);
    return withSql((text, values) => sql.unsafe(text, values));
  },
  prisma() {
    const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString }) });
    return {
      post: (slug) => prisma.post.findUnique({ where: { slug } }),
      latest: () =>
        prisma.post.findMany({
          where: { published_at: { lte: new Date() } },
          orderBy: { published_at: "desc" },
          take: 10,
        }),
      author: (id) => prisma.author.findUnique({ where: { id } }),
      comments: (post_id) => prisma.comment.findMany({ where: { post_id }, orderBy: { id: "asc" } }),
    };
  },
};

export const data = () => (globalThis.blog ??= drivers[process.env.DRIVER]());
