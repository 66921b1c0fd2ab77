// The gallery and the table: two views of one filtered, sorted list, a page at a time.
"use strict";

const scanList = (() => {
  const PAGE_SIZES = { gallery: 12, table: 50 };
  const FILTERS = ["search", "verdict", "site", "cause", "rated"];
  const facts = [["id", "Scan"], ["verdict", "Verdict"], ["site", "Site"], ["age", "Age"], ["sex", "Sex"], ["diagnosis", "Diagnosis"], ["cause", "Reason"]];
  const columns = [
    ...facts.map(([name, title]) => ({ title, values: scans[name] })).filter(({ values }) => values.some((v) => v !== null)),
    ...metrics,
  ];
  const worstFirst = { title: "Worst first", values: scans.rank };
  const orders = [worstFirst, ...columns];
  const searchText = everyScan.map((scan) =>
    [scans.id[scan], scans.site[scan], scans.diagnosis[scan], scans.reason[scan]].join(" ").toLowerCase(),
  );
  let view = scans.pictures.some(Boolean) ? "gallery" : "table";
  let [order, direction, page, chosen] = [worstFirst, 1, 0, []];

  function matching() {
    const [search, verdict, site, cause, rated] = FILTERS.map((id) => $(id).value);
    const words = search.toLowerCase().split(/\s+/);
    return everyScan.filter(
      (scan) =>
        (!verdict || scans.verdict[scan] === verdict) &&
        (!site || siteOf(scan) === site) &&
        (!cause || scans.cause[scan] === cause) &&
        (!rated || Object.keys(ratings.of(scan)).length > 0 === (rated === "rated")) &&
        words.every((word) => searchText[scan].includes(word)),
    );
  }

  /** Missing values come last in both directions. */
  function compare(first, second) {
    const [a, b] = [order.values[first], order.values[second]];
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (typeof a === "number" ? a - b : naturally(a, b));
  }

  function choose() {
    chosen = matching().sort(compare);
    page = 0;
    draw();
  }

  function sortBy(column, newDirection) {
    [order, direction] = [column, newDirection];
    $("order").selectedIndex = orders.indexOf(column);
    choose();
  }

  function card(scan) {
    const name = ["mask", "surfaces", "tissues", "scan", "registration", "vbm", "warped"].find((name) => picturesOf(scan).includes(name));
    const picture = name ? strip(scan, name) : element("div", { className: "strip" }, "No picture");
    const open = element("button", { title: "Review", onclick: () => review.open(scan) }, picture);
    const heading = element("p", {}, link(scan), badge(scans.verdict[scan]), ...ratings.badges(scan));
    const words = order.name ? `${order.title}: ${order.values[scan] ?? "none"}` : remark(scan);
    return element("article", { className: "card" }, open, heading, element("p", { className: "quiet", title: words }, words));
  }

  const link = (scan) => element("a", { href: pageOf(scan) }, scans.id[scan]);

  function cell(scan, column) {
    const value = column.values[scan];
    if (column.values === scans.id) return element("td", {}, link(scan));
    if (column.values === scans.verdict) return element("td", {}, badge(value), ...ratings.badges(scan));
    const className = typeof value === "number" ? `number ${breaks(column, value) ? "broken" : ""}` : "";
    return element("td", { className }, value ?? "");
  }

  function heading(column) {
    const onclick = () => sortBy(column, column === order ? -direction : 1);
    const ariaSort = column === order ? (direction > 0 ? "ascending" : "descending") : "none";
    const className = column.name || column.values === scans.age ? "number" : "";
    return element("th", { ariaSort, className }, element("button", { onclick, title: column.meaning ?? "" }, column.title));
  }

  function draw() {
    const start = page * PAGE_SIZES[view];
    const shown = chosen.slice(start, start + PAGE_SIZES[view]);
    const rows = view === "table" ? shown : [];
    $("gallery").replaceChildren(...(view === "gallery" ? shown.map(card) : []));
    $("table").querySelector("thead").replaceChildren(element("tr", {}, ...columns.map(heading)));
    $("table").querySelector("tbody").replaceChildren(...rows.map((scan) => element("tr", {}, ...columns.map((column) => cell(scan, column)))));
    for (const name of Object.keys(PAGE_SIZES)) {
      $(name).hidden = name !== view;
      $(`show-${name}`).ariaPressed = name === view;
    }
    $("shown").textContent = shown.length ? `${start + 1} to ${start + shown.length} of ${chosen.length}` : "No scan matches.";
    $("previous").disabled = page === 0;
    $("next").disabled = start + shown.length >= chosen.length;
  }

  function turnBy(pages) {
    page += pages;
    draw();
    $("scans").scrollIntoView();
  }

  function filterBy(wanted) {
    for (const id of FILTERS) $(id).value = wanted[id] ?? "";
    choose();
  }

  const options = (texts) => texts.map((text) => new Option(text, text));
  $("site").append(...options(sites));
  $("cause").append(...options([...new Set(scans.cause.filter(Boolean))].sort()));
  $("order").append(...options(orders.map((column) => (column === worstFirst ? column.title : `By ${column.title}`))));
  $("order").onchange = () => {
    const column = orders[$("order").selectedIndex];
    sortBy(column, column.max !== undefined && column.min === undefined ? -1 : 1); // The worse end first.
  };
  for (const id of FILTERS) $(id).oninput = choose;
  for (const name of Object.keys(PAGE_SIZES)) {
    $(`show-${name}`).onclick = () => {
      view = name;
      choose();
    };
  }
  for (const link of document.querySelectorAll("[data-verdict], [data-cause]")) link.onclick = () => filterBy(link.dataset);
  $("previous").onclick = () => turnBy(-1);
  $("next").onclick = () => turnBy(1);
  addEventListener("rated", draw);
  choose();
  return { chosen: () => chosen, filterBy };
})();
