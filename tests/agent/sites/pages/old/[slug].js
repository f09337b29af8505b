import { unstable_cache } from "next/cache";
import Link from "next/link";
import { data } from "../../lib/data";

export async function getServerSideProps({ params, query, req }) {
  const { title } = await data().post(params.slug);
  const { name } = await unstable_cache(() => data().author(1), ["old"])();
  return {
    props: {
      title,
      name,
      visitor: req.cookies.session ?? "a stranger",
      heard: Boolean(req.headers[query.header]),
    },
  };
}

export default function Old({ title, name, visitor }) {
  return (
    <article>
      <h1>{title}</h1>
      <p>{`${name} for ${visitor}`}</p>
      <Link href="/old/post-2">Next</Link>
    </article>
  );
}
