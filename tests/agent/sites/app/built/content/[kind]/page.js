import { notFound, redirect } from "next/navigation";
import { KINDS, content } from "../../../../lib/content";

export const generateStaticParams = () => KINDS.map((kind) => ({ kind }));

export default async function Content({ params }) {
  const text = await content((await params).kind);
  if (text === "moved") redirect("/");
  return <p>{text ?? notFound()}</p>;
}
