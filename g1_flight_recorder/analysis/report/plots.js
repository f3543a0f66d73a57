"use strict";
// Plots on one time axis. All in a plot is placed in shares of its box and coloured by the style sheet, so it needs no
// redrawing for another width, for dark mode or for paper. A plot is drawn only while it is near the screen.

const SIZE = 1000, DRAG_PX = 8, DOUBLE_CLICK_MS = 250, LEAST_RANGE_S = 0.005;

// Round values in a range, at most about this many.
function ticks([from, to], most) {
  const power = 10 ** Math.floor(Math.log10((to - from) / most));
  const step = power * [1, 2, 5, 10].find((factor) => (to - from) / (power * factor) <= most), first = Math.ceil(from / step - 1e-9);
  return Array.from({ length: Math.floor(to / step + 1e-9) - first + 1 }, (_, count) => (first + count) * step);
}

const percent = (share) => `${100 * share}%`;

class Plots {
  constructor(data, onPick) {
    Object.assign(this, { data, onPick, range: [data.start, data.end], time: 0, chosen: null, near: new Set() });
    this.figures = [...document.querySelectorAll("figure[data-figure]")];
    this.tip = element("div", "tip");
    const watcher = new IntersectionObserver((entries) => {
      for (const entry of entries) this.near[entry.isIntersecting ? "add" : "delete"](entry.target);
      this.refresh();
    }, { rootMargin: "300px" });
    for (const figure of this.figures) {
      watcher.observe(figure);
      this.listen(figure, figure.querySelector(".plot"));
    }
  }

  share = (time) => (time - this.range[0]) / (this.range[1] - this.range[0]);

  zoom(range) {
    const [from, to] = range ?? [this.data.start, this.data.end], [first, last] = this.data.whole;
    const length = Math.min(Math.max(to - from, LEAST_RANGE_S), last - first);
    const start = Math.max(first, Math.min(from, last - length));
    this.range = [start, start + length];
    this.refresh();
  }

  // Move the cursor, and the range too if the cursor would leave it.
  follow(time) {
    this.time = time;
    const share = this.share(time), length = this.range[1] - this.range[0], from = time - length * (share > 1 ? 0.2 : 0.8);
    if (share < -1e-9 || share > 1 + 1e-9) this.zoom([from, from + length]);
    else this.refresh();
  }

  choose(onset) {
    this.chosen = onset;
    this.refresh();
  }

  refresh(figures = this.near) {
    const share = this.share(this.time);
    for (const figure of figures) {
      this.draw(figure);
      Object.assign(figure.cursor.style, { left: percent(share), display: share > -1e-9 && share < 1 + 1e-9 ? "" : "none" });
    }
  }

  linesOf(figure) {
    return (figure.lines ??= this.data.figures[figure.dataset.figure].lines.map((number) => new Line(this.data, number)));
  }

  // The vertical range follows what the zoom shows.
  extent(lines, spec) {
    if (spec.states.length) return [-0.4, spec.states.length - 0.6];
    const ends = [...lines.flatMap((line) => line.extent(this.range)), spec.limit].filter(Number.isFinite);
    if (!ends.length) return [-1, 1];
    const [least, greatest] = [Math.min(...ends), Math.max(...ends)];
    const pad = Math.max((greatest - least) * 0.08, Math.abs(greatest) * (greatest - least < 1e-6 * Math.abs(greatest) ? 0.1 : 0)) || 0.01;
    return [least - pad, greatest + pad];
  }

  draw(figure) {
    const state = `${this.range} ${this.chosen}`;
    if (figure.state === state) return;
    figure.state = state;
    const spec = this.data.figures[figure.dataset.figure], lines = this.linesOf(figure), [low, high] = this.extent(lines, spec);
    const down = (value) => (high - value) / (high - low), parts = [];
    const band = ([from, to], kind, text) => {
      const [left, right] = [this.share(from ?? -Infinity), this.share(to ?? Infinity)];
      if (right < 0 || left > 1) return;
      const made = element("i", `band ${kind}${left > 0.7 ? " late" : ""}`, "", { left: percent(Math.max(left, 0)), right: percent(1 - Math.min(right, 1)) });
      if (text) made.append(element("span", "", text));
      parts.push(made);
    };
    const level = (value, kind, text) => {
      if (value < low || value > high) return;
      parts.push(element("i", `level ${kind}`, "", { top: percent(down(value)) }));
      parts.at(-1).append(element("span", "", text));
    };

    for (const time of ticks(this.range, 6)) band([time, time], "tick", `${rounded(time, 6)} s`);
    const step = Math.ceil(Math.log10(Math.max(-low, high) / (high - low)));
    if (spec.states.length) spec.states.forEach((name, value) => level(value, "tick", name));
    else for (const value of ticks([low, high], 5)) level(value, "tick", Math.abs(value) >= 1e7 && step < 3 ? minus(value.toExponential(2)) : rounded(value, 7));
    if (spec.cause) band(spec.cause, "acted", "the cause");
    if (!figure.closest("#answer")) band(this.data.healthy, "healthy");
    // Of each kind of span, the longest in view has the label.
    const spans = [...new Map(lines.flatMap((line) => line.spans).map((span) => [`${span}`, span])).values()];
    const shown = spans.filter(([from, to]) => to >= this.range[0] && from <= this.range[1]).sort((a, b) => b[1] - b[0] - (a[1] - a[0]));
    for (const span of shown) {
      const kind = { [NO_DATA]: "silent", "no stiffness": "limp" }[span[2]] ?? "broken";
      band(span, kind, shown.find((other) => other[2] === span[2]) === span ? span[2] : "");
    }
    const labelled = figure.closest("#answer");
    if (this.data.fall) band(this.data.fall, "fall", labelled ? "the fall" : "");
    band([0, 0], "trigger", labelled ? "trigger" : "");
    if (spec.limit !== null) level(spec.limit, "limit", `limit ${rounded(spec.limit, 3)}`);
    for (const [number, threshold] of spec.marks) {
      const { t, name } = this.data.onsets[number], chosen = number === this.chosen;
      band([t, t], chosen ? "onset chosen" : "onset", chosen ? `${name} ${seconds(t)}` : "");
      if (threshold !== null) level(threshold, "limit", "");
    }

    const svg = shape("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" });
    const place = (share) => Math.round(10 * SIZE * Math.max(-1e3, Math.min(1e3, share))) / 10;
    // The first line is drawn last, on top.
    svg.append(...lines.map((line, index) => shape("path", {
      class: `c${index % 6}${line.wide ? " wide" : ""}${line.t.length < 3 && !line.held ? " few" : ""}`,
      d: line.path(this.range, (time) => place(this.share(time)), (value) => place(down(value))),
    })).sort((a, b) => b.classList.contains("wide") - a.classList.contains("wide") || -1));
    figure.cursor ??= element("i", "cursor");
    figure.querySelector(".plot").replaceChildren(...parts, svg, figure.cursor);
  }

  showValues(figure, time) {
    const { states } = this.data.figures[figure.dataset.figure], share = this.share(time);
    this.tip.replaceChildren(element("b", "", seconds(time)), ...this.linesOf(figure).map((line, index) => {
      const { value, blank, age } = line.at(time);
      const text = blank ?? states[value] ?? `${line.thinned ? "≈ " : ""}${rounded(value)}`;
      const said = age ? `${NO_DATA} for ${age.toFixed(3)} s, last ${text}` : text;
      return element("div", `key c${index % 6}`, line.name ? `${line.name}: ${said}` : said);
    }));
    Object.assign(this.tip.style, share < 0.5 ? { left: percent(share + 0.03), right: "" } : { left: "", right: percent(1.03 - share) });
    figure.querySelector(".plot").append(this.tip);
  }

  // Dragging zooms, a click picks the time, and a double click zooms out. The style sheet leaves upward swipes to the page.
  listen(figure, plot) {
    const timeOf = (event) => {
      const { left, width } = plot.getBoundingClientRect();
      return this.range[0] + Math.max(0, Math.min(1, (event.clientX - left) / width)) * (this.range[1] - this.range[0]);
    };
    let drag = null, dragged = false, pending, before;
    const stop = () => {
      drag?.band.remove();
      drag = null;
    };
    plot.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      [drag, dragged] = [{ x: event.clientX, time: timeOf(event), band: element("i", "band dragged") }, false];
      plot.setPointerCapture(event.pointerId);
    });
    plot.addEventListener("pointermove", (event) => {
      this.showValues(figure, timeOf(event));
      if (!drag || !(dragged ||= Math.abs(event.clientX - drag.x) > DRAG_PX)) return;
      drag.range = [drag.time, timeOf(event)].sort((a, b) => a - b);
      Object.assign(drag.band.style, { left: percent(this.share(drag.range[0])), right: percent(1 - this.share(drag.range[1])) });
      plot.append(drag.band);
    });
    plot.addEventListener("pointerup", () => {
      if (drag?.range) this.zoom(drag.range);
      stop();
    });
    plot.addEventListener("pointercancel", stop);
    plot.addEventListener("pointerleave", () => this.tip.remove());
    plot.addEventListener("click", (event) => {
      if (dragged || event.detail > 1) return;
      const time = timeOf(event);
      before = this.time;
      this.showValues(figure, time);
      pending = setTimeout(() => this.onPick(time), DOUBLE_CLICK_MS);
    });
    plot.addEventListener("dblclick", () => {
      clearTimeout(pending);
      this.zoom(null);
      if (before !== undefined && before !== this.time) this.onPick(before);
    });
  }
}
