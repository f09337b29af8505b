import { unstable_cache } from "next/cache";
import { cookies, headers } from "next/headers";
import { read } from "../../../data";

const head = unstable_cache((id) => read("heads", id));

export default async function Post({ params, searchParams }) {
  const { id } = await params;
  const session = (await cookies()).get("session")?.value;
  const country = (await headers()).get("cf-ipcountry");
  const { utm_source } = await searchParams;
  return <p>{[await head(id), await read("tails", id), session, country, utm_source].join(" ")}</p>;
}
