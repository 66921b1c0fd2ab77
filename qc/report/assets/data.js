// The cohort as columns, and helpers for the other scripts. A scan is known by its row number.
"use strict";

const $ = (id) => document.getElementById(id);
const { scans, metrics, pictures, embedding, ratings: ratingsInForce } = JSON.parse($("data").textContent);
const everyScan = scans.id.map((_, scan) => scan);
const metricByName = new Map(metrics.map((metric) => [metric.name, metric]));
const naturally = new Intl.Collator("en", { numeric: true }).compare;

const siteOf = (scan) => scans.site[scan] ?? "no site";
const sites = [...new Set(everyScan.map(siteOf))].sort(naturally);
const pageOf = (scan) => `scans/${scans.page[scan]}.html`;
const picturesOf = (scan) => (scans.pictures[scan] ? scans.pictures[scan].split(" ") : []);
const breaks = (metric, value) => value !== null && (value <= metric.min || value >= metric.max);

/** Strings among the children become text nodes, so nothing that a user wrote is read as markup. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const badge = (text, kind = text) => element("span", { className: `badge ${kind}` }, text);

/** One row of a scan's sheet of pictures. */
function strip(scan, name) {
  const image = element("img", { src: `scans/${scans.page[scan]}.webp`, alt: pictures[name][0], loading: "lazy" });
  image.style.setProperty("--row", picturesOf(scan).indexOf(name));
  return element("div", { className: "strip" }, image);
}

/** Why a scan was lost, or else the metric on which it came nearest to that. */
function remark(scan) {
  const metric = metricByName.get(scans.weakest[scan]);
  if (scans.reason[scan] || !metric) return scans.reason[scan] ?? "";
  const limits = [["above", metric.min], ["below", metric.max]].filter(([, limit]) => limit !== undefined);
  return `Weakest: ${metric.title}, ${metric.values[scan]} (must be ${limits.map((l) => l.join(" ")).join(" and ")}).`;
}
