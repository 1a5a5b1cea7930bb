// Keeps the list of jobs current, without disturbing a form or a button that is in use.
"use strict";

setInterval(async () => {
  const list = document.getElementById("jobs");
  if (document.hidden || !list.querySelector("[data-active]") || list.contains(document.activeElement)) return;
  const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  list.replaceWith(page.getElementById("jobs") ?? list);
}, 2000);
