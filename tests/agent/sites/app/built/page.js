import { unstable_cache } from "next/cache";
import { read } from "../../lib/rows";

const tail = unstable_cache(() => read("tails", 1));

export default async function Built() {
  return <p>{`${await read("heads", 1)} ${await tail()}`}</p>;
}
