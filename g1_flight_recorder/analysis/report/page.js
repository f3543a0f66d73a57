"use strict";
// One chosen time, shared by the slider, the robot, the plots and the table of onsets.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const plots = byId("slider") && new Plots(data, (time) => player.choose(time));
const player = plots && new (class {
  now = 0;
  frame = null;
  skeleton = data.robot && new Skeleton(byId("skeleton"), byId("stale"), data.robot);
  rows = [...document.querySelectorAll(".onsets tbody tr")];
  readouts = data.readouts.map(({ line, unit }) => ({ line: new Line(data, line), unit, shown: element("dd", "") }));

  constructor() {
    for (const { line, shown } of this.readouts) {
      byId("readouts").appendChild(element("div", "")).append(element("dt", "", line.name), shown);
    }
    byId("play").onclick = () => (this.frame === null ? this.play() : this.pause());
    byId("slider").oninput = (event) => this.choose(Number(event.target.value));
    byId("unzoom").onclick = () => plots.zoom(null);
    byId("whole")?.addEventListener("click", () => plots.zoom(data.whole));
    byId("zoom").onclick = () => {
      const half = (plots.range[1] - plots.range[0]) / 8;
      plots.zoom([this.now - half, this.now + half]);
    };
    // An onset is a link to its plot, so the keyboard works, and Back returns to the table.
    for (const each of document.querySelectorAll("[data-t]")) {
      each.addEventListener("click", () => {
        this.choose(Number(each.dataset.t));
        if (!each.hash) return;
        byId(each.hash.slice(1)).closest("details")?.setAttribute("open", "");
        plots.choose(Number(each.dataset.onset));
      });
    }
    for (const row of this.rows) {
      row.addEventListener("click", (event) => event.target.closest("a") || getSelection().toString() || row.querySelector("a").click());
    }
    this.show(data.opens);
  }

  show(time) {
    const now = (this.now = Math.min(data.end, Math.max(data.start, time)));
    byId("slider").value = now;
    byId("now").value = seconds(now);
    this.skeleton?.show(now);
    plots.follow(now);
    for (const { line, unit, shown } of this.readouts) {
      const { value, blank, age } = line.at(now);
      shown.textContent = blank ?? `${line.held ? rounded(value) : minus(value.toFixed(2))} ${unit}`;
      shown.classList.toggle("stale", Boolean(age));
      if (age) shown.append(element("small", "", `stale, ${age.toFixed(2)} s old`));
    }
    const timeOf = (row) => Number(row?.querySelector("a").dataset.t), current = this.rows.findLast((row) => timeOf(row) <= now + 5e-4);
    for (const row of this.rows) row.classList.toggle("current", timeOf(row) === timeOf(current));
  }

  choose(time) {
    this.pause();
    this.show(time);
  }

  pause() {
    cancelAnimationFrame(this.frame);
    this.frame = null;
    byId("play").textContent = "Play";
  }

  play() {
    const advance = (before) => (this.frame = requestAnimationFrame((after) => {
      this.show(this.now + (Math.max(after - before, 0) / 1000) * byId("speed").value);
      if (this.now < data.end) advance(after);
      else this.pause();
    }));
    if (this.now >= data.end - 1e-3) this.show(data.start);
    byId("play").textContent = "Pause";
    advance(performance.now());
  }
})();

for (const button of document.querySelectorAll("button.copy")) {
  button.onclick = async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code);
    button.textContent = await Promise.resolve(code.textContent).then((text) => navigator.clipboard.writeText(text)).then(() => "Copied", () => "Selected");
  };
}

// Paper has no folds, and nothing on it is near the screen.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const each of folded) each.open = true;
  plots?.refresh(plots.figures);
});
addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
