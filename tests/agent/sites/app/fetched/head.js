// From the API of headless.js, through Next.js's data cache.
export default async function Head({ params }) {
  const init = { headers: { authorization: "a-token-of-the-front-end" }, cache: "force-cache" };
  const response = await fetch(`${process.env.API}/api/heads/${(await params).id}`, init);
  return <h1>{await response.text()}</h1>;
}
