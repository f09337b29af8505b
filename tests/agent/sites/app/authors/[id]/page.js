import { data } from "../../../lib/data";

export default async function Author({ params }) {
  return <h2>{(await data().author(Number((await params).id))).name}</h2>;
}
