import { readFile } from "node:fs/promises";
import { SignJWT } from "jose";
import { data } from "../../../lib/data";

// Next.js bundles these, so the agent never sees jose being loaded.
const inputs = {
  file: () => readFile(/* turbopackIgnore: true */ process.env.NOTICE, "utf8"),
  token: () =>
    new SignJWT({}).setProtectedHeader({ alg: "HS256" }).setExpirationTime("1h").sign(new Uint8Array(32)),
};

export default async function Input({ params }) {
  const { kind } = await params;
  return <p>{`${(await data().author(1)).name}: ${await inputs[kind]()}`}</p>;
}
