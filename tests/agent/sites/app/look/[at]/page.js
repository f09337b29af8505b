import { headers } from "next/headers";
import { data } from "../../../lib/data";
import { Effect, Handed, Hook, WholeHook } from "./client";

const looks = {
  nothing: () => "",
  parameter: async (query) => <input type="hidden" value={(await query).utm_source ?? ""} />,
  query: async (query) => Object.keys(await query),
  handed: (query) => <Handed query={query} />,
  effect: () => <Effect />,
  hook: () => <Hook />,
  "whole-hook": () => <WholeHook />,
  "copy-address": async () => new Headers(await headers()).get("x-forwarded-for"),
  copy: async () => new Headers(await headers()).has("via"),
  "plain-copy": async () => Object.fromEntries(await headers())["x-forwarded-for"]?.length,
  viewer: async () => (await headers()).get("CloudFront-Viewer-Address"),
};

export async function generateMetadata({ params, searchParams }) {
  return (await params).at === "metadata" ? { title: (await searchParams).utm_campaign } : {};
}

export default async function Look({ params, searchParams }) {
  const { name } = await data().author(1);
  return (
    <main>
      {name} {await looks[(await params).at]?.(searchParams)}
    </main>
  );
}
