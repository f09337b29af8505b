import { KINDS, content } from "../../../lib/content";

export const getStaticPaths = () => ({ paths: KINDS.map((kind) => ({ params: { kind } })), fallback: false });

export async function getStaticProps({ params }) {
  const text = await content(params.kind);
  if (text === "moved") return { redirect: { destination: "/", permanent: false } };
  return text ? { props: { text } } : { notFound: true };
}

export default function Content({ text }) {
  return <p>{text}</p>;
}
