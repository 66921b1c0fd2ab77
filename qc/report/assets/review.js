// Rating by keyboard: one scan at a time, in the order of the list.
"use strict";

const review = (() => {
  const [dialog, note, stream] = [$("review"), $("review-note"), $("review-stream")];
  let [queue, place] = [[], 0];
  const entry = () => ratings.of(queue[place])[stream.value];

  function open(scan) {
    if (!scanList.chosen().includes(scan)) scanList.filterBy({});
    queue = scanList.chosen();
    dialog.showModal();
    goTo(queue.indexOf(scan));
  }

  function figure(scan, name) {
    const [title, hint] = pictures[name];
    return element("figure", {}, element("figcaption", {}, element("b", {}, title), ` ${hint}`), strip(scan, name));
  }

  function goTo(wanted) {
    place = Math.min(Math.max(wanted, 0), queue.length - 1);
    const scan = queue[place];
    Object.assign($("review-name"), { href: pageOf(scan), textContent: scans.id[scan] });
    $("review-place").textContent = `${place + 1} of ${queue.length}`;
    $("review-badges").replaceChildren(badge(scans.verdict[scan]), ...ratings.badges(scan));
    $("review-reason").textContent = remark(scan) + (scans.rateable[scan] ? "" : " It has no result to rate.");
    $("review-pictures").replaceChildren(...picturesOf(scan).map((name) => figure(scan, name)));
    note.value = entry()?.[1] ?? "";
    dialog.focus();
  }

  function rate(rating, step) {
    if (scans.rateable[queue[place]]) ratings.set(queue[place], stream.value, rating, note.value);
    goTo(place + step);
  }

  const actions = new Map([
    ["g", () => rate("pass", 1)],
    ["b", () => rate("fail", 1)],
    ["u", () => rate(null, 0)],
    ["n", () => note.focus()],
    ["s", ratings.save],
    ["arrowright", () => goTo(place + 1)],
    ["arrowleft", () => goTo(place - 1)],
    ["escape", () => dialog.close()],
  ]);

  dialog.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key.toLowerCase();
    const leavesNote = key === "enter" || key === "escape";
    const action = event.target === note ? leavesNote && (() => dialog.focus()) : actions.get(key);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || key.startsWith("arrow")) action(); // A held key must not rate scans unseen.
  };
  for (const button of dialog.querySelectorAll("[data-key]")) button.onclick = actions.get(button.dataset.key);
  note.oninput = () => entry() && ratings.set(queue[place], stream.value, entry()[0], note.value);
  stream.onchange = () => goTo(place);

  $("start").onclick = () => {
    const list = scanList.chosen().length ? scanList.chosen() : everyScan;
    const waiting = list.find((scan) => scans.rateable[scan] && !Object.keys(ratings.of(scan)).length);
    if (list.length) open(waiting ?? list[0]);
  };

  // A scan's own page sends its reader here. Browsers may keep each file's storage apart, so all rating is here.
  const asked = scans.page.indexOf(location.hash.replace("#review=", ""));
  if (asked >= 0) {
    history.replaceState(null, "", "#scans");
    open(asked);
  }
  return { open };
})();
