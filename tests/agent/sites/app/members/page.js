import { data } from "../../lib/data";

export const dynamic = "force-dynamic";

export default async function Members() {
  return <p>{`Join ${(await data().author(1)).name}`}</p>;
}
