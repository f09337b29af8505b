import { headers } from "next/headers";
import { data } from "../../lib/data";

export default async function Greeting({ searchParams }) {
  const value = (await headers()).get((await searchParams).header);
  return <p>{`${(await data().author(1)).name} heard ${value?.startsWith("fr") ? "French" : "English"}`}</p>;
}
