"use strict";
const matrix = document.getElementById("matrix");
if (matrix) {
  // Laying out thousands of rows on each keystroke is slow, so they appear a page at a time.
  const PAGE = 100;
  const [filters, search, show, count, more] = ["filters", "search", "show", "count", "more"].map(
    (id) => document.getElementById(id),
  );
  const rows = [...matrix.tBodies].map((body) => ({ body, text: body.textContent.toLowerCase() }));
  let limit = PAGE;

  const refresh = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    let matches = 0;
    for (const { body, text } of rows) {
      const wanted =
        (!show.value || body.classList.contains(show.value)) &&
        words.every((word) => text.includes(word));
      matches += wanted;
      body.hidden = !wanted || matches > limit;
    }
    const shown = matches > limit ? `; the first ${limit.toLocaleString("en")} are shown` : "";
    count.value = `${matches.toLocaleString("en")} of ${rows.length.toLocaleString("en")}${shown}`;
    more.hidden = matches <= limit;
  };

  filters.addEventListener("input", () => {
    limit = PAGE;
    refresh();
  });
  document.getElementById("causes")?.addEventListener("click", ({ target }) => {
    const cause = target.closest("button")?.value;
    if (!cause) return;
    [search.value, show.value] = search.value === cause ? ["", ""] : [cause, "failing"];
    filters.dispatchEvent(new Event("input"));
  });
  more.addEventListener("click", () => {
    limit *= 4;
    refresh();
  });
  matrix.addEventListener("click", ({ target }) => {
    const row = target.closest("#matrix > tbody > tr:first-child");
    const button = row?.querySelector("button");
    if (button) button.setAttribute("aria-expanded", row.parentNode.classList.toggle("open"));
  });
  matrix.classList.add("scripted");
  filters.hidden = false;
  refresh();
}
