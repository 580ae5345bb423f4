// Every table sorts by a click on a heading, and a long one gets a filter.
addEventListener("DOMContentLoaded", () => {
  const collator = new Intl.Collator("en", { numeric: true });
  const leadingNumber = (text) => parseFloat(text.replace(/^≥ |,/g, ""));

  function sort(table, heading) {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const keyed = [...table.tBodies[0].rows].map((row) => {
      const text = row.cells[heading.cellIndex].textContent;
      return { row, text, value: leadingNumber(text) };
    });
    // What is not known goes last, either way.
    const byValue = (a, b) => isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value) || 0;
    const byText = (a, b) => sign * collator.compare(a.text, b.text);
    keyed.sort(heading.classList.contains("number") ? byValue : byText);
    table.tBodies[0].append(...keyed.map((one) => one.row));
  }

  function addFilter(table) {
    const input = Object.assign(document.createElement("input"), { type: "search" });
    input.placeholder = input.ariaLabel = "Filter: rows that have all these words";
    input.addEventListener("input", () => {
      const words = input.value.toLowerCase().split(/\s+/);
      for (const row of table.tBodies[0].rows) {
        const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
        row.hidden = !words.every((word) => text.includes(word));
      }
    });
    table.parentElement.before(input);
  }

  for (const table of document.querySelectorAll("table")) {
    for (const heading of table.tHead.rows[0].cells) {
      heading.tabIndex = 0;
      heading.addEventListener("click", () => sort(table, heading));
      heading.addEventListener("keydown", (event) => event.key === "Enter" && heading.click());
    }
    if (table.tBodies[0].rows.length > 12 || table.closest("#cases")) addFilter(table);
  }
});
