// Zoom and search for the flame graph. Names are only ever read and written as text.
"use strict";
(() => {
  const HINT = "Click a frame to zoom, and the top one to zoom out.";
  const details = document.getElementById("details");
  const searchButton = document.getElementById("search");
  const frames = Array.from(document.querySelectorAll(".frame"), (element) => {
    const tooltip = element.querySelector("title").textContent;
    const [x, y, width] = ["x", "y", "width"].map((name) => parseFloat(element.getAttribute(name)));
    return { element, tooltip, x, y, width, name: tooltip.slice(0, tooltip.lastIndexOf(" (")) };
  });
  if (frames.length === 0) return;

  // Comparing a box's middle, not its edges, is safe from rounding.
  const holds = (outer, inner) => {
    const middle = inner.x + inner.width / 2;
    return outer.y <= inner.y && outer.x <= middle && middle < outer.x + outer.width;
  };

  function zoom(target) {
    for (const frame of frames) {
      const inside = holds(target, frame);
      const caller = !inside && holds(frame, target);
      frame.element.classList.toggle("hidden", !inside && !caller);
      frame.element.classList.toggle("caller", caller);
      frame.element.setAttribute("x", `${inside ? (100 * (frame.x - target.x)) / target.width : 0}%`);
      frame.element.setAttribute("width", `${inside ? (100 * frame.width) / target.width : 100}%`);
    }
  }

  function search() {
    const term = prompt("Highlight frames whose name contains");
    if (term === null) return;
    let share = 0;
    let outermost = null;
    for (const frame of frames) {
      const match = term !== "" && frame.name.toLowerCase().includes(term.toLowerCase());
      frame.element.classList.toggle("match", match);
      // Frames come depth first, so a match below another match follows it and is not counted again.
      if (match && !(outermost && holds(outermost, frame))) {
        outermost = frame;
        share += frame.width;
      }
    }
    searchButton.textContent = term === "" ? "Search" : `Search: ${term} (${share.toFixed(2)}%)`;
  }

  for (const frame of frames) {
    frame.element.addEventListener("click", () => zoom(frame));
    frame.element.addEventListener("mouseenter", () => (details.textContent = frame.tooltip));
    frame.element.addEventListener("mouseleave", () => (details.textContent = HINT));
  }
  searchButton.addEventListener("click", search);
  searchButton.classList.remove("hidden");
  window.addEventListener("keydown", (event) => event.key === "Escape" && zoom(frames[0]));
  details.textContent = HINT;
})();
