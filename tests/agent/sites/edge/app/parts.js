import { cookies } from "next/headers";
import { read } from "../../lib/rows";

export async function Cached({ id }) {
  "use cache";
  return <h1>{`${await read("heads", id)} ${await read("tails", id)}`}</h1>;
}

export async function Visitor() {
  const name = (await cookies()).get("session")?.value ?? "a stranger";
  return <p>{`for ${name}, ${await read("heads", 50)}`}</p>;
}
