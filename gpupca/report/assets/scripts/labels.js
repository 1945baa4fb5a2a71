"use strict";
// Names beside points, placed so that they cover as little as they can.

// `points` and `labels` have x and y in the plot's units, and `size` is the plot's in pixels.
function placeLabels(labels, points, size) {
  const [[left, right], [bottom, top]] = ["x", "y"].map((key) => limits([...points, ...labels].map((point) => point[key])));
  const inPixels = ({ x, y }) => ({
    x: (size.width * (x - left)) / (right - left || 1),
    y: (size.height * (top - y)) / (top - bottom || 1),
  });
  const dot = (point, cost) => ({ ...inPixels(point), width: 12, cost });
  const taken = [...points.map((point) => dot(point, 1)), ...labels.map((label) => dot(label, 10))];
  const overlap = (a, b) => 2 * Math.abs(a.x - b.x) < a.width + b.width && Math.abs(a.y - b.y) < 15;
  const outside = ({ x, y, width }) => x - width / 2 < -15 || x + width / 2 > size.width + 15 || y < -25 || y > size.height + 15;

  return labels.map((label) => {
    const { x, y } = inPixels(label);
    const width = CHARACTER_WIDTH * label.text.length + 6;
    const inward = (x > size.width / 2 ? -1 : 1) * (width / 2 + 20);
    const places = [0, 17, -17, 34, -34, 51, -51, 68, -68].flatMap((ay) =>
      [inward, -inward, 0].map((ax, preference) => {
        const box = { x: x + ax, y: y + ay, width, cost: 100 };
        const detour = Math.abs(ay) / 20 + preference + 200 * outside(box);
        return { ax, ay, box, cost: taken.reduce((sum, other) => sum + overlap(box, other) * other.cost, detour) };
      }),
    );
    const { ax, ay, box } = places.reduce((best, place) => (place.cost < best.cost ? place : best));
    taken.push(box);
    const line = { arrowhead: 0, arrowwidth: 0.7, arrowcolor: GREY, standoff: 7 };
    return { ...label, ax, ay, text: plain(label.text), font: { size: 11.5 }, bgcolor: "rgba(255,255,255,0.7)", ...line };
  });
}
