import { unstable_cache } from "next/cache";
import { read } from "../../data";

const head = unstable_cache((id) => read("heads", id));

export default async function post(_, response) {
  response.json([await head(3), await read("tails", 3)]);
}
