const panel = document.querySelector("#panel");
const outcome = document.querySelector("#outcome");
const NO_ANSWER = "The demo does not answer. Has it stopped?";

// An edit is no navigation, so Back and Reload have no form to send again.
for (const button of panel.querySelectorAll("button")) {
  button.addEventListener("click", async () => {
    outcome.textContent = "Writing, and then visiting every page…";
    try {
      const response = await fetch("/demo/edit", { method: "POST", headers: { "demo-edit": button.value } });
      if (!response.ok) outcome.textContent = await response.text();
    } catch {
      outcome.textContent = NO_ANSWER;
    }
  });
}

// A write may also come from psql or another tab, so ask the demo whether it has a newer report.
async function reloadAfterNextWrite() {
  try {
    const response = await fetch("/demo/report");
    if ((await response.text()) !== panel.dataset.report) location.reload();
    else setTimeout(reloadAfterNextWrite, 250);
  } catch {
    outcome.textContent = NO_ANSWER;
    setTimeout(reloadAfterNextWrite, 2000);
  }
}
reloadAfterNextWrite();

// Back and Forward may show a page from the browser's own memory, in spite of no-store. It may be old.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  document.body.style.visibility = "hidden";
  location.reload();
});
