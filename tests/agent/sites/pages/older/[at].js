import { useSearchParams } from "next/navigation";
import { useRouter } from "next/router";
import { Effect } from "../../app/look/[at]/client";
import { data } from "../../lib/data";

const onServer = {
  parameter: ({ query }) => query.utm_source,
  query: ({ query }) => query,
  "resolved-url": ({ resolvedUrl }) => resolvedUrl,
  url: ({ req }) => req.url,
};
const inComponent = {
  path: () => useRouter().pathname,
  router: () => useRouter().query.gclid,
  "as-path": () => useRouter().asPath,
  hook: () => useSearchParams().get("gclid"),
};

export async function getServerSideProps(context) {
  const { at } = context.params;
  return { props: { at, ...(await data().author(1)), seen: onServer[at]?.(context) ?? null } };
}

export default function Older({ at, name, seen }) {
  if (at === "effect") return <Effect />;
  return <p>{JSON.stringify([name, seen, inComponent[at]?.()])}</p>;
}
