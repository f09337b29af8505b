export default function address(request, response) {
  response.json({ local: request.headers["x-forwarded-for"] === "127.0.0.1" });
}
