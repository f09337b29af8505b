import { Suspense } from "react";
import { Await } from "react-router";
import { head, tail } from "../../looks.js";

export const loader = async () => ({ first: await head(), second: tail() });
export default ({ loaderData }) => (
  <main>
    {loaderData.first}
    <Suspense>
      <Await resolve={loaderData.second}>{(text) => text}</Await>
    </Suspense>
  </main>
);
