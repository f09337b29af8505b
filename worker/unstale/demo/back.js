// Back may show a page from the browser's own memory, in spite of no-store. It may have changed since.
let unsent = false;
addEventListener("input", () => (unsent = true));
addEventListener("submit", () => (unsent = false));
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  document.querySelector("#stamp").className = "miss";
  document.querySelector("#stamp span").textContent = "Kept by your browser, and perhaps out of date";
  if (!unsent) location.reload(); // which would lose what was typed
});
