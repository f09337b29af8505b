import Link from "next/link";
import { notFound } from "next/navigation";
import { Suspense } from "react";
import { data } from "../../../lib/data";

async function Byline({ id }) {
  return <Link href={`/authors/${id}`}>{(await data().author(id)).name}</Link>;
}

async function Comments({ id }) {
  return (await data().comments(id)).map((comment) => <p key={comment.id}>{comment.body}</p>);
}

export default async function Post({ params }) {
  const post = (await data().post((await params).slug)) ?? notFound();
  return (
    <article>
      <h1>{post.title}</h1>
      <Suspense fallback="…">
        <Byline id={post.author_id} />
      </Suspense>
      {process.env.COMMENTS && <Comments id={post.id} />}
    </article>
  );
}
