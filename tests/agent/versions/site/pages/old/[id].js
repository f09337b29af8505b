import { unstable_cache } from "next/cache";
import { read } from "../../data";

const head = unstable_cache((id) => read("heads", id));

export async function getServerSideProps({ params, query, req }) {
  const asked = [req.cookies.session, req.headers["cf-ipcountry"], query.utm_source];
  return { props: { text: [await head(params.id), await read("tails", params.id), ...asked].join(" ") } };
}

export default function Old({ text }) {
  return <p>{text}</p>;
}
