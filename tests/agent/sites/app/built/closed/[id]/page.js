import { read } from "../../../../lib/rows";

export const revalidate = 3600;
export const dynamicParams = false;
export const generateStaticParams = () => [{ id: "2" }];

export default async function Closed({ params }) {
  return <p>{await read("heads", (await params).id)}</p>;
}
