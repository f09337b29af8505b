import { unstable_cache } from "next/cache";
import { data } from "../../lib/data";

const title = unstable_cache(async () => (await data().post("post-1")).title);

export default async function cached(_, response) {
  response.json([await title(), (await data().author(1)).name]);
}
