const express = require("express");

express()
  .get(["/", "/blog/:slug"], async (request, response) => {
    const post = await fetch(`http://127.0.0.1:8055/blog/${request.params.slug ?? "hello"}`);
    response.send(`<h1>${(await post.json()).title}</h1>`);
  })
  .listen(process.env.PORT, "127.0.0.1");
