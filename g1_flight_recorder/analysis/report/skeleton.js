"use strict";
// Draws the robot as capsules. robot.py gives its points, scaled so that it always fits between -1 and 1.

const ARROW = 0.55;

class Skeleton {
  constructor(svg, caption, data) {
    Object.assign(this, data, { svg, caption, pitch: 0.25, time: 0 });
    Object.assign(this, { t: unpack(data.t), centre: unpack(data.centre), ends: unpack(data.ends, Int16Array) });
    this.marks = data.marks.map((mark) => ({ ...mark, points: unpack(mark.points) }));
    let last;
    svg.addEventListener("pointerdown", (event) => svg.setPointerCapture((last = event).pointerId));
    svg.addEventListener("pointermove", (event) => {
      if (!svg.hasPointerCapture(event.pointerId)) return;
      this.yaw -= (event.clientX - last.clientX) / 100;
      this.pitch = Math.min(1.5, Math.max(0, this.pitch + (event.clientY - last.clientY) / 150));
      last = event;
      this.show(this.time);
    });
  }

  // To the right, down and towards the viewer, in hundredths.
  project([x, y, z]) {
    const [cosYaw, sinYaw, cosPitch, sinPitch] = [this.yaw, this.pitch].flatMap((a) => [Math.cos(a), Math.sin(a)]);
    const near = x * cosYaw + y * sinYaw;
    return [y * cosYaw - x * sinYaw, near * sinPitch - z * cosPitch, near * cosPitch + z * sinPitch].map((value) => 100 * value);
  }

  show(time) {
    this.time = time;
    const frame = Math.max(rowAt(this.t, time + 0.01), 0), three = (values, at) => [...values.subarray(3 * at, 3 * at + 3)];
    const [cx, cy, cz] = three(this.centre, frame), floor = [], limbs = [];
    const stroke = ([x1, y1], [x2, y2], kind, width) => shape("line", { x1, y1, x2, y2, class: kind, "stroke-width": width });
    const onFloor = ([x, y]) => this.project([x, y, -cz]);

    for (let count = -Math.floor(1.4 / this.tile); count * this.tile <= 1.4; count++) {
      const [x, y] = [cx, cy].map((middle) => count * this.tile - (middle % this.tile));
      floor.push(stroke(onFloor([x, -1.7]), onFloor([x, 1.7]), "floor", 0.5), stroke(onFloor([-1.7, y]), onFloor([1.7, y]), "floor", 0.5));
    }
    const acting = this.marks.filter(({ span: [from, to] }) => time >= (from ?? -Infinity) - 5e-4 && time <= (to ?? Infinity));
    this.bones.forEach((bone, number) => {
      const ends = [0, 1].map((end) => three(this.ends, (frame * this.bones.length + number) * 2 + end).map((value) => value / this.steps));
      const [from, to] = ends.map((end) => this.project(end)), width = 200 * bone.radius;
      const blamed = acting.some((mark) => mark.bones.includes(number));
      const upset = !this.marks.length && bone.onset !== null && bone.onset <= time + 5e-4;
      const body = stroke(from, to, `bone ${bone.side}${blamed ? " blamed" : upset ? " upset" : ""}`, width);
      body.dataset.link = bone.link;
      const shine = [from, to].map(([x, y]) => [x - width / 7, y - width / 7]);
      floor.push(stroke(...ends.map(onFloor), "floor", width * (0.4 + 0.6 * Math.sin(this.pitch))));
      limbs.push({ depth: from[2] + to[2], parts: [stroke(from, to, "edge", width + 1), body, stroke(...shine, "shine", width / 2.5)] });
    });
    const robot = shape("g", {});
    robot.append(...limbs.sort((a, b) => a.depth - b.depth).flatMap((limb) => limb.parts));
    this.svg.replaceChildren(...floor, robot, ...acting.flatMap((mark, count) => this.marked(mark, three(mark.points, frame), count)));

    const silent = this.stale.find(([from, to]) => time > from + SAME_S && time < to);
    robot.classList.toggle("stale", Boolean(silent));
    this.caption.textContent = silent ? `No data on ${silent[2]}: this pose is a guess.` : "";
  }

  // A ring around a joint, or an arrow for a force. Its label stands in a corner, clear of the robot.
  marked({ label, direction, pulls }, point, count) {
    const [x, y] = this.project(point), parts = [];
    if (direction) {
      const along = (share) => this.project(point.map((value, axis) => value + share * ARROW * direction[axis]));
      const [[x1, y1], [x2, y2]] = pulls ? [along(0), along(1)] : [along(-1), along(0)], angle = Math.atan2(y2 - y1, x2 - x1);
      const [left, right] = [0.5, -0.5].map((turn) => `${x2 - 11 * Math.cos(angle + turn)} ${y2 - 11 * Math.sin(angle + turn)}`);
      const d = `M${x1} ${y1}L${x2} ${y2}M${left}L${x2} ${y2}L${right}`;
      parts.push(shape("path", { d, class: "halo" }), shape("path", { d, class: "force" }));
    } else {
      parts.push(...["halo", "ring"].map((kind) => shape("circle", { cx: x, cy: y, r: 12, class: kind })));
    }
    const text = shape("text", { x: -97, y: -87 + 11 * count });
    text.textContent = label;
    return [...parts, text];
  }
}
