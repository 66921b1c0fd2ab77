// The gallery and the table: two views of one filtered, sorted list, a page at a time.
"use strict";

const scanList = (() => {
  const PAGE_SIZES = { gallery: 12, table: 50 };
  const FILTERS = ["search", "verdict", "site", "cause", "rated", "metric", "from", "to"];
  const THUMBNAILS = ["mask", "surfaces", "tissues", "scan", "registration", "vbm", "warped"];
  const facts = { id: "Scan", verdict: "Verdict", site: "Site", age: "Age", sex: "Sex", diagnosis: "Diagnosis", edits: "Edits", cause: "Reason" };
  const columns = [
    ...Object.entries(facts).map(([name, title]) => ({ name, title, values: scans[name] })).filter(({ values }) => values.some((v) => v !== null)),
    ...metrics,
  ];
  const numeric = columns.filter((column) => column.name === "age" || metricByName.has(column.name));
  const named = (setting) => columns.find((column) => column.name === view.get(setting));
  const searchText = everyScan.map((scan) =>
    [scans.id[scan], scans.site[scan], scans.diagnosis[scan], scans.reason[scan], scans.edits[scan]].join(" ").toLowerCase(),
  );
  const defaultLayout = scans.sheet.some(Boolean) ? "gallery" : "table";
  const layout = () => (view.get("layout") in PAGE_SIZES ? view.get("layout") : defaultLayout);
  let [chosen, chosenFor, sorted, sortedFor] = [[], null, [], null];

  function matching() {
    const [search, verdict, site, cause, rated, , from, to] = FILTERS.map(view.get);
    const [wanted, metric] = [words(search.toLowerCase()), named("metric")];
    const isInRange = (value) => value !== null && !(from && value < +from) && !(to && value > +to);
    const notes = (scan) => ratings.linesOf(scan).map(([, { note }]) => note.toLowerCase()).join(" ");
    return sorted.filter(
      (scan) =>
        (!verdict || (verdict === "edited" ? scans.edits[scan] : scans.verdict[scan] === verdict)) &&
        (!site || siteOf(scan) === site) &&
        (!cause || scans.cause[scan] === cause) &&
        (!rated || ratings.is[rated]?.(scan)) &&
        (!metric || isInRange(metric.values[scan])) &&
        wanted.every((word) => searchText[scan].includes(word) || notes(scan).includes(word)),
    );
  }

  /** Worst first, unless a column is chosen. Its missing values come last in both directions. */
  function comparison() {
    const [order, direction] = [named("order"), view.get("descending") ? -1 : 1];
    if (!order) {
      const concern = everyScan.map((scan) => 2 * ratings.is.bad(scan) + ratings.is.outdated(scan));
      return (first, second) => concern[second] - concern[first] || scans.rank[first] - scans.rank[second];
    }
    return (first, second) => {
      const [a, b] = [order.values[first], order.values[second]];
      if (a === null || b === null) return (a === null) - (b === null);
      return direction * (typeof a === "number" ? a - b : naturally(a, b));
    };
  }

  function choose() {
    const order = `${view.get("order")} ${view.get("descending")}`;
    if (sortedFor !== order) [sorted, sortedFor] = [[...everyScan].sort(comparison()), order];
    if (chosenFor !== view.listQuery()) [chosen, chosenFor] = [matching(), view.listQuery()];
    return chosen;
  }

  const link = (scan) => element("a", { href: pageOf(scan) }, scans.id[scan]);

  function card(scan) {
    const picture = THUMBNAILS.map((name) => sheetOf(scan).find((own) => own.name === name)).find(Boolean);
    const strip = picture ? pictures.strip(pathOf(scan), picture, 0, 3) : element("div", { className: "strip" }, "No picture");
    const open = element("button", { title: "Review", onclick: () => review.open(scan) }, strip);
    const heading = element("p", {}, link(scan), badge(scans.verdict[scan]), ...ratings.badges(scan));
    const metric = numeric.find((column) => column === (named("metric") ?? named("order")));
    const text = metric ? `${metric.title}: ${metric.values[scan] ?? "none"}${metric.unit ?? ""}` : remark(scan);
    return element("article", { className: "card" }, open, heading, element("p", { className: "quiet", title: text }, text));
  }

  function cell(scan, column) {
    const value = column.values[scan];
    if (column.name === "id") return element("td", {}, link(scan));
    if (column.name === "verdict") return element("td", {}, badge(value), ...ratings.badges(scan));
    const className = typeof value === "number" ? `number ${breaks(column, value) ? "broken" : ""}` : "";
    return element("td", { className }, value ?? "");
  }

  function heading(column) {
    const ariaSort = column !== named("order") ? "none" : view.get("descending") ? "descending" : "ascending";
    const onclick = () => sortBy(column.name, ariaSort === "ascending");
    const className = numeric.includes(column) ? "number" : "";
    return element("th", { ariaSort, className }, element("button", { onclick, title: column.meaning ?? "" }, column.title));
  }

  function drawControls() {
    for (const id of [...FILTERS, "order"]) if ($(id).value !== view.get(id)) $(id).value = view.get(id);
    for (const name of Object.keys(PAGE_SIZES)) {
      $(name).hidden = name !== layout();
      $(`show-${name}`).ariaPressed = name === layout();
    }
    const isFiltered = FILTERS.some(view.get);
    $("range").hidden = !named("metric");
    $("clear").hidden = !isFiltered;
    $("start").disabled = $("review-list").disabled = !chosen.length;
    $("review-list").textContent = `Review ${counted(chosen.length, "scan")}`;
    $("start-what").textContent = !chosen.length ? "no scan matches" : isFiltered ? `the ${counted(chosen.length, "scan")} listed` : "worst first, by keyboard";
  }

  function draw() {
    if (review.isWanted()) return; // The list is hidden, and is drawn when the review ends.
    const size = PAGE_SIZES[layout()];
    const lastPage = Math.max(1, Math.ceil(choose().length / size));
    const page = Math.min(Math.max(1, parseInt(view.get("page")) || 1), lastPage);
    const start = (page - 1) * size;
    const shown = chosen.slice(start, start + size);
    const rows = layout() === "table" ? shown : [];
    drawControls();
    $("gallery").replaceChildren(...(layout() === "gallery" ? shown.map(card) : []));
    $("table").querySelector("thead").replaceChildren(element("tr", {}, ...columns.map(heading)));
    $("table").querySelector("tbody").replaceChildren(...rows.map((scan) => element("tr", {}, ...columns.map((column) => cell(scan, column)))));
    $("shown").textContent = shown.length ? `${start + 1} to ${start + shown.length} of ${chosen.length}` : "No scan matches.";
    Object.assign($("previous"), { disabled: page === 1, onclick: () => turnTo(page - 1) });
    Object.assign($("next"), { disabled: page === lastPage, onclick: () => turnTo(page + 1) });
  }

  function turnTo(page) {
    view.set({ page: page > 1 && page });
    $("scans").scrollIntoView();
  }

  const change = (settings) => view.set({ ...settings, page: "" });
  const sortBy = (order, descending) => change({ order, descending: descending && 1 });
  const filterBy = (settings) => change({ ...view.without(FILTERS), ...settings });

  const options = (texts) => texts.map((text) => new Option(text, text));
  $("site").append(...options(sites));
  $("cause").append(...options([...new Set(scans.cause.filter(Boolean))].sort()));
  $("metric").append(...numeric.map(({ name, title, unit }) => new Option(unit ? `${title},${unit}` : title, name)));
  $("order").append(...columns.map(({ name, title }) => new Option(`By ${title}`, name)));
  $("order").onchange = () => {
    const metric = metricByName.get($("order").value);
    sortBy($("order").value, metric?.max !== undefined && metric.min === undefined); // The worse end first.
  };
  for (const id of FILTERS) $(id).oninput = $(id).onchange = () => $(id).value !== view.get(id) && change({ [id]: $(id).value });
  $("metric").oninput = $("metric").onchange = () => change({ metric: $("metric").value, from: "", to: "" });
  $("clear").onclick = () => filterBy({});
  for (const name of Object.keys(PAGE_SIZES)) $(`show-${name}`).onclick = () => change({ layout: name });
  for (const link of document.querySelectorAll("[data-verdict], [data-cause]")) link.onclick = () => filterBy(link.dataset);

  // The list is drawn again only when it would differ, since that would swallow a click that has begun.
  let [drawnFor, drawnRatings] = [null, ""];
  addEventListener("view", () => {
    if (drawnFor !== location.search) draw();
    drawnFor = location.search;
  });
  addEventListener("rated", () => {
    const now = JSON.stringify([ledger.file().version, ledger.pending()]);
    if (now === drawnRatings) return;
    [chosenFor, sortedFor, drawnRatings] = [null, null, now];
    draw();
  });
  return { chosen: choose };
})();
