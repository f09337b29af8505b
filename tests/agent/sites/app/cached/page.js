import { unstable_cache } from "next/cache";
import { connection } from "next/server";
import { data } from "../../lib/data";

const first = unstable_cache(async () => (await data().post("post-1")).title);

async function second() {
  "use cache";
  return (await data().post("post-2")).title;
}

export default async function Cached() {
  await connection();
  return <p>{`${await first()}, ${await second()}, ${(await data().author(1)).name}`}</p>;
}
