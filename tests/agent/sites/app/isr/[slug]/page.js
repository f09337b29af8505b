import { data } from "../../../lib/data";

export const revalidate = 3600;
export const generateStaticParams = () => [];

export default async function Regenerated({ params }) {
  return <h1>{(await data().post((await params).slug)).title}</h1>;
}
