// The blog's pages under one route, so that one build has them both dynamic and with ISR.
import Author from "../authors/[id]/page";
import Latest from "../latest";
import Post from "../posts/[slug]/page";

export default async function Blog({ params }) {
  const [section, name] = (await params).path ?? [];
  const Page = { posts: Post, authors: Author }[section] ?? Latest;
  return <Page params={{ slug: name, id: name }} />;
}
