// Ratings: those in force at the last run, under the edits made since, which the browser keeps.
"use strict";

const ratings = (() => {
  const storageKey = `brainprep ratings ${location.pathname}`;
  const inForce = new Map(); // scan id -> { stream: [rating, note] }
  for (const [id, stream, ...entry] of ratingsInForce) inForce.set(id, { ...inForce.get(id), [stream]: entry });
  const canonical = (streams) => JSON.stringify(Object.entries(streams ?? {}).sort());
  const known = new Set(scans.id);
  let edits;

  /** An edit that a run has taken up is dropped, so that later changes to the file show. */
  function load() {
    const stored = JSON.parse(localStorage.getItem(storageKey) ?? "[]");
    edits = new Map(stored.filter(([id, streams]) => known.has(id) && canonical(streams) !== canonical(inForce.get(id))));
  }

  function keep() {
    localStorage.setItem(storageKey, JSON.stringify([...edits]));
    announce();
  }

  function announce() {
    load();
    $("pending").hidden = !edits.size;
    $("pending").textContent =
      `Ratings of ${edits.size} scan(s) are not in force yet. Save them as ratings.tsv in the output folder, ` +
      "beside reports/, and run the same command again. No scan is processed again.";
    $("save").textContent = edits.size ? `Save ratings (${edits.size} new)` : "Save ratings";
    $("save").classList.toggle("primary", edits.size > 0);
    dispatchEvent(new Event("rated"));
  }

  const of = (scan) => edits.get(scans.id[scan]) ?? inForce.get(scans.id[scan]) ?? {};

  /** Rate one stream, or with "all" the whole scan. A null rating removes it. */
  function set(scan, stream, rating, note) {
    const streams = stream === "all" ? {} : { ...of(scan) };
    if (rating) streams[stream] = [rating, note.trim()];
    else delete streams[stream];
    edits.set(scans.id[scan], streams);
    keep();
  }

  /** The apostrophe stops a spreadsheet from running a cell as a formula; brainprep takes it off again. */
  function cell(text) {
    const guarded = text.replace(/^[=+\-@']/, "'$&");
    return /["\t\r\n,;]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
  }

  function save() {
    const rows = everyScan.flatMap((scan) =>
      Object.entries(of(scan)).map(([stream, entry]) => [scans.id[scan], stream, ...entry]),
    );
    const lines = [["scan_id", "stream", "rating", "note"], ...rows].map((row) => `${row.map(cell).join("\t")}\n`);
    const href = URL.createObjectURL(new Blob(lines, { type: "text/tab-separated-values" }));
    element("a", { href, download: "ratings.tsv" }).click();
  }

  const badges = (scan) =>
    Object.entries(of(scan)).map(([stream, [rating]]) =>
      badge(`${stream === "all" ? "rated" : stream} ${rating === "pass" ? "good" : "bad"}`, `rated ${rating}`),
    );

  load();
  keep();
  addEventListener("storage", announce); // Another tab rated a scan.
  $("save").onclick = save;
  return { of, set, save, badges };
})();
