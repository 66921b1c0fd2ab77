// What the reviewer has to know about the file of ratings: what is not in it yet, and what is wrong with it.
"use strict";

const notices = (() => {
  const MOST_LISTED = 5;
  const notice = (kind, ...children) => element("div", { className: `note ${kind}` }, ...children);
  const unsavedScans = () => new Set(ledger.pending().map(({ id }) => id)).size;
  const mergeCommand = () => element("code", {}, "brainprep ratings OUTPUT FILE");

  function list(texts) {
    const items = (some) => element("ul", {}, ...some.map((text) => element("li", {}, text)));
    const rest = texts.slice(MOST_LISTED);
    const more = element("details", {}, element("summary", {}, `and ${rest.length} more`), items(rest));
    return [items(texts.slice(0, MOST_LISTED)), rest.length ? more : ""];
  }

  function conflicts() {
    const aside = ledger.setAside();
    if (!aside.length) return [];
    const texts = aside.map(
      (change) => `${change.id}, ${change.stream}: yours is ${ratings.inWords(change.after)}; the file's is ${ratings.inWords(ledger.inFile(change))}.`,
    );
    const button = (text, keepMine) => element("button", { onclick: () => ledger.resolve(aside, keepMine) }, text);
    const cause = "ratings.tsv was changed elsewhere, so these changes of yours are set aside.";
    return [notice("warning conflicts", cause, ...list(texts), button("Use mine", true), " ", button("Keep the file's", false))];
  }

  function failure() {
    if (!ledger.problem()) return [];
    const advice = " Your ratings are safe in this tab: press Save ratings, and add that file with ";
    return [notice("warning", `Not saved to ratings.tsv. ${ledger.problem()}`, advice, mergeCommand(), ".")];
  }

  /** What is left to do, or nothing. */
  function nextStep() {
    const { waiting, otherColumns } = ledger.file();
    const rerun = "run the same command again. No scan is processed again.";
    if (server || !unsavedScans()) return waiting ? [`ratings.tsv has new ratings of ${counted(waiting, "scan")}. To apply them, ${rerun}`] : [];
    const replacing = otherColumns.length
      ? ` (replacing OUTPUT/ratings.tsv would lose its column ${otherColumns[0]})`
      : " or, if you are the only rater, put it at OUTPUT/ratings.tsv";
    return [`Ratings of ${counted(unsavedScans(), "scan")} are not applied yet. Save them, add the file with `, mergeCommand(), `${replacing}, and ${rerun}`];
  }

  const needsSaving = () => !server || Boolean(ledger.problem());
  const urgent = () => [...failure(), ...conflicts()];

  function draw() {
    const { warnings } = ledger.file();
    const outdated = everyScan.filter(ratings.is.outdated).length;
    const link = element("a", { href: "?rated=outdated#scans" }, `The ratings of ${counted(outdated, "scan")} are out of date`);
    $("pending").replaceChildren(...nextStep());
    $("pending").hidden = !$("pending").hasChildNodes();
    $("notices").replaceChildren(
      ...urgent(),
      outdated ? notice("warning", link, ": their edits have changed since. A bad one still excludes, and a good one no longer counts.") : "",
      warnings.length ? notice("warning", "Some lines of ratings.tsv have no effect. Saving keeps them.", ...list(warnings)) : "",
    );
    for (const button of [$("save"), $("review-save")]) button.hidden = !needsSaving();
    $("save").textContent = unsavedScans() ? `Save ratings (${unsavedScans()} new)` : "Save ratings";
    $("save").classList.toggle("primary", unsavedScans() > 0);
  }

  $("save").onclick = ratings.download;
  addEventListener("rated", draw);
  draw();
  return { urgent, nextStep, needsSaving };
})();
