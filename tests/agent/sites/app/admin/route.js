// The benchmark's editor. Each action returns the paths of exactly the pages that it changes.
import { revalidatePath } from "next/cache";
import pg from "pg";
import { data } from "../../lib/data";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const run = async (text, ...values) => (await pool.query(text, values)).rows;

const actions = {
  async publish(slug, title) {
    await run("insert into posts (slug, title, published_at, author_id) values ($1, $2, $3, 1)", slug, title, new Date());
    return [`/posts/${slug}`, ""];
  },
  async retitle(slug, title) {
    await run("update posts set title = $2 where slug = $1", slug, title);
    const listed = (await data().latest()).some((post) => post.slug === slug);
    return listed ? [`/posts/${slug}`, ""] : [`/posts/${slug}`];
  },
  async comment(slug, body) {
    await run("insert into comments (post_id, body) select id, $2 from posts where slug = $1", slug, body);
    return [`/posts/${slug}`];
  },
  async renameAuthor(slug, name) {
    const { author_id } = await data().post(slug);
    await run("update authors set name = $2 where id = $1", author_id, name);
    const posts = await run("select slug from posts where author_id = $1", author_id);
    return [`/authors/${author_id}`, ...posts.map((post) => `/posts/${post.slug}`)];
  },
};

export async function POST(request) {
  const { action, slug, text } = await request.json();
  const paths = await actions[action](slug, text);
  if (process.env.REGENERATED) for (const path of paths) revalidatePath(process.env.REGENERATED + path);
  return new Response(null, { status: 204 });
}
